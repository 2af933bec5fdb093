import { Failure, toFailure } from "../../../core/failure.ts";
import type { Container, ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Traffic } from "../../../platform/engine/traffic/traffic.ts";
import { guardStart } from "../data/guards/data.ts";
import { seedData } from "../data/seed.ts";
import type { Admitted } from "../gates.ts";
import { explainEndings } from "../health/endings.ts";
import {
  completedServices,
  type Expectation,
  expectedServices,
  type Finding,
  findingsOf,
  isGood,
  lostHost,
  membersOf,
} from "../health/findings.ts";
import { awaitChecks } from "../health/outside-checks.ts";
import { awaitHealth, inspectStack, restartCounts } from "../health/watch.ts";
import { requireImages } from "../prepare/images/restore.ts";
import { readModel } from "../prepare/stage/model-file.ts";
import type { LockedStack } from "../stack.ts";
import { appliedRelease } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import { composeUp, unhealthy } from "./compose-up.ts";
import { lendsVolumes } from "./dependencies.ts";
import { freeNames } from "./in-the-way.ts";
import { noteAddresses, replaceInUse, upInPlace } from "./in-use.ts";
import { stopAndRemove } from "./remove-containers.ts";
import { removeOutdatedNetworks } from "./resources.ts";
import { writeStartFile } from "./start-file.ts";
import { noticeRestarted, recordEndings, stopForNow } from "./stopped.ts";

/** The name that Compose gives a replacement until the old container has gone. */
const INTERIM_NAME = /^[0-9a-f]{12}_(.+)$/;

export interface Starting {
  readonly release: Release;
  readonly admitted: Admitted;
  readonly signal: AbortSignal;
  /** Those that will be started, if not all that are due. */
  readonly services?: readonly string[];
  /** For its swaps, if one has been started ahead. */
  readonly helper?: Traffic | undefined;
}

export function finishedOf({ journal }: Pick<LockedStack, "journal">, { sha }: Release): string[] {
  return journal.finished[sha] ?? [];
}

export async function recordFinished(stack: LockedStack, release: Release, services: readonly string[]): Promise<void> {
  const all = [...new Set([...finishedOf(stack, release), ...services])];
  if (all.length > finishedOf(stack, release).length)
    await stack.record({ finished: { ...stack.journal.finished, [release.sha]: all } });
}

/**
 * Enters the applied release's one-shots that have ended since the last look, before their containers go or are started
 * again. Gives the containers that may yet do so.
 */
export async function recordLateEndings(stack: LockedStack): Promise<string[]> {
  const { node, name, paths, journal } = stack;
  const applied = appliedRelease(journal);
  // During a deploy, how the new release's containers end says nothing of the old one's.
  const earlier = journal.intent?.kind === "deploy" ? (journal.intent.earlier ?? []) : undefined;
  if (!applied || earlier?.length === 0) return [];
  const release = await readRelease(node.disk, paths, applied.release).catch(() => undefined);
  if (!release) return [];
  const all = await node.engine.containers(name);
  if (!earlier) await noticeRestarted(stack, release, all);
  const finished = finishedOf(stack, release);
  const counts = ({ id, service }: Container): boolean =>
    !finished.includes(service) && (earlier?.includes(id) ?? true);
  const listed = all.filter(counts);
  if (listed.some(({ exitCode }) => exitCode === 0)) {
    const containers = (await inspectStack(stack)).filter(counts);
    const findings = findingsOf({ release, finished, restartsBefore: new Map() }, containers, node.clock.now());
    await recordEndings(stack, release, await explainEndings(stack, release, findings));
  }
  return listed
    .filter(({ service, state }) => state === "running" && release.services[service]?.role === "unknown")
    .map(({ id }) => id);
}

/** Enters the one-shots that ended in a deploy which failed or was interrupted. */
export async function recordEndingsSince(stack: LockedStack, release: Release, sinceMs: number): Promise<void> {
  const since = (await inspectStack(stack)).filter(({ startedAtMs }) => startedAtMs >= sinceMs);
  const findings = findingsOf({ release, finished: [], restartsBefore: new Map() }, since, stack.node.clock.now());
  const complete = completedServices(await explainEndings(stack, release, findings, { wasUp: false }));
  await recordFinished(stack, release, complete);
}

/** Readies the node for a `compose up` of this release, or a part of it, and gives the containers as they are then. */
export async function readyToStart(
  stack: LockedStack,
  { release, admitted, signal, services }: Starting,
  extent: "whole" | "part" = "part",
): Promise<ContainerDetails[]> {
  const [, found] = await Promise.all([requireImages(stack, release, signal, services), inspectStack(stack)]);
  const settled = await settleReplacements(stack, found);
  await seedData(stack, release).catch((error: unknown) => {
    // Unless it fails for good, the deploy would be taken up again for ever, and no later one could pass it.
    const { code, message, remedy } = toFailure(error);
    if (code !== "FILE_ACCESS" && code !== "INTERNAL") throw error;
    throw new Failure("START_FAILED", `Its files could not be put among the data: ${message}`, {
      remedy,
      cause: error,
    });
  });
  const cleared = extent === "whole" && (await removeOutdatedNetworks(stack, await readModel(stack, release.id)));
  const known = settled || cleared ? undefined : found;
  const freed = extent === "whole" && (await freeNames(stack, release, Object.keys(release.services), known));
  const containers = settled || cleared || freed ? await inspectStack(stack) : found;
  await writeStartFile(stack, release, admitted, containers);
  return containers;
}

/** Makes the containers those of `release`, and waits until they are healthy. Safe to repeat after a crash. */
export async function startRelease(stack: LockedStack, starting: Starting): Promise<void> {
  const { release, signal } = starting;
  const sinceMs = stack.node.clock.now();
  // A full disk must not keep a release from being restored.
  await recordLateEndings(stack).catch(() => undefined);
  await guardStart(
    stack,
    release,
    expectedServices(release, finishedOf(stack, release)).map(([name]) => name),
  );
  const { intent } = stack.journal;
  // They had their run in the release that is being restored.
  if (intent?.kind === "deploy" && intent.sha === release.sha && intent.release !== release.id)
    await recordFinished(stack, release, intent.again ?? []).catch(() => undefined);
  const found = await readyToStart(stack, starting, "whole");
  const wanted = (): string[] => expectedServices(release, finishedOf(stack, release)).map(([name]) => name);
  const { containers: before, rest, areSecluded } = await replaceInUse(stack, starting, wanted(), found);
  const expected: Expectation = { release, finished: finishedOf(stack, release), restartsBefore: restartCounts(found) };
  const services = wanted().filter((name) => rest.includes(name));

  // Compose is told nothing of what has had its run, so another release's container would stay in its place.
  const strays = before.filter(({ service, oneOff, exitCode, state }) => {
    const leftToCompose = wanted().includes(service) || (services.length > 0 && !(service in release.services));
    const spent = (state === "exited" && exitCode === 0) || (state === "created" && lendsVolumes(release, service));
    return !oneOff && !leftToCompose && !(service in release.services && spent);
  });
  for (const { id } of strays) await stopAndRemove(stack, id);
  for (const container of before.filter(({ oneOff, state }) => !oneOff && state === "running")) {
    const record = release.services[container.service];
    // Compose leaves a running container alone, even one whose shared network is dead.
    if (record && container.joined?.length && lostHost(record, container, before)) await stopForNow(stack, container);
  }
  if (services.length > 0)
    await upInPlace(stack, starting, { expected, services, mode: "replace", before, signal, areSecluded });

  stack.enter("health");
  const wait = (): Promise<Finding[]> => awaitHealth(stack, expected, signal);
  const restart = async (stale: readonly ContainerDetails[]): Promise<void> => {
    for (const container of stale) await stopForNow(stack, container);
    const names = [...new Set(stale.map(({ service }) => service))];
    await composeUp(stack, { expected, services: names, mode: "add", before: await inspectStack(stack), signal });
  };
  const findings = await awaitChecks(stack, release, { signal, sinceMs, awaitHealth: wait, restart });
  if (!findings.every(isGood)) throw await unhealthy(stack, findings);
  await recordFinished(stack, release, completedServices(findings));
  await noteAddresses(
    stack,
    findings.flatMap(({ container }) => container ?? []),
  );
}

/** A Compose that was killed while replacing a container leaves both, or the new one under an interim name. */
async function settleReplacements({ node }: LockedStack, containers: readonly ContainerDetails[]): Promise<boolean> {
  const interim = containers.filter(({ name, state }) => state === "created" && INTERIM_NAME.test(name));
  for (const { id, name, service } of interim) {
    const original = membersOf(containers, service).some((other) => other.id.startsWith(name.slice(0, 12)));
    if (original) await node.engine.removeContainer(id);
    else await node.engine.rename(id, name.replace(INTERIM_NAME, "$1")).catch(() => undefined);
  }
  return interim.length > 0;
}
