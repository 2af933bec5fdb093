import { join } from "node:path";
import { shortSha } from "../../../core/text.ts";
import { knownMounts, samePlace } from "../data/mounts.ts";
import { noteDataAfterWork } from "../data/observe.ts";
import { withFailure } from "../data/snapshots/rules.ts";
import { reviveFailure, type StepResult } from "../result.ts";
import type { LockedStack } from "../stack.ts";
import { NO_LOSSES } from "../state/data-notes.ts";
import type { Assigned, DeployIntent, Journal, StoredFailure } from "../state/journal.ts";
import { readRelease } from "../state/release-record.ts";
import { nextAttempt, outlastsRotation } from "./attempt.ts";
import { watchAfterDeploy } from "./late-rollback.ts";

const MAX_HISTORY = 1000;
/** A bundle that failed after its jobs had run may be published again. */
const RECENT_BUNDLES = 100;

/** Points `current` at a release, by one rename. */
export async function promote({ node, paths }: LockedStack, id: string): Promise<void> {
  const target = join("releases", id);
  if ((await node.disk.readLink(paths.current)) === target) return;
  const next = `${paths.current}.next`;
  await node.disk.remove(next);
  await node.disk.symlink(target, next);
  await node.disk.rename(next, paths.current);
}

/** Where the data is now. An anonymous volume whose service has gone is remembered for that service's return. */
async function observeMounts(stack: LockedStack, id: string): Promise<Pick<Journal, "mounts" | "reattached">> {
  const { node, name, paths, journal } = stack;
  const release = await readRelease(node.disk, paths, id).catch(() => undefined);
  // A finished job, or a service that is scaled to nothing, has its data without having a container.
  const resting = journal.mounts.filter(({ service }) => release?.services[service]);
  const mounts = knownMounts(await node.engine.containers(name), resting);
  const lost = journal.mounts.filter(
    (old) => old.kind === "anonymous" && ![...mounts, ...journal.reattached].some((other) => samePlace(other, old)),
  );
  return { mounts, reattached: [...journal.reattached, ...lost] };
}

function assigned({ release, sha, generation, origin, order }: Assigned): Assigned {
  return { release, sha, generation, origin, order };
}

export async function recordSuccess(stack: LockedStack, deployed: Assigned): Promise<StepResult> {
  const { journal, node } = stack;
  const { release, sha, origin } = deployed;
  const { pending = [], rotation = false } = journal.intent?.kind === "deploy" ? journal.intent : {};
  const history = [...journal.history.filter((other) => other !== sha), sha].slice(-MAX_HISTORY);
  await stack.record({
    ...(await observeMounts(stack, release)),
    current: assigned(rotation ? { ...deployed, order: journal.current?.order } : deployed),
    healthy: [...journal.healthy.filter((entry) => entry.release !== release), { release, sha }],
    history,
    finished: Object.fromEntries(
      Object.entries(journal.finished)
        .filter(([, names]) => names.length > 0)
        .filter(([other], index, all) => history.includes(other) || index >= all.length - RECENT_BUNDLES),
    ),
    hub_sha: origin === "hub" ? sha : journal.hub_sha,
    intent: null,
    attempt: rotation && outlastsRotation(journal) ? journal.attempt : null,
    held: null,
    repairs: {},
    watch: await watchAfterDeploy(stack, deployed, true),
    losses: NO_LOSSES,
    rotation: { ...journal.rotation, checked_at: node.clock.now(), pending, failed: null },
  });
  await noteDataAfterWork(stack, journal);
  const detail = `${shortSha(sha)} is running and healthy.`;
  stack.log.info(detail, { result: "applied" });
  return { result: "applied", work: "deploy", detail };
}

export interface Defeat {
  readonly failure: StoredFailure;
  /** What `current` points to now. */
  readonly runs: Assigned;
  /** Compose has made all containers those of `runs`. */
  readonly wasStarted?: boolean;
  /** What was done about it. It is stored, so it must stay true whatever happens later. */
  readonly outlook: string;
}

export async function recordFailure(
  stack: LockedStack,
  intent: DeployIntent,
  { failure, runs, wasStarted = false, outlook }: Defeat,
): Promise<StepResult> {
  const { journal } = stack;
  const told = { ...failure, fact: `${failure.fact} ${outlook}` };
  const attempt = intent.rotation && outlastsRotation(journal) ? journal.attempt : nextAttempt(stack, intent, told);
  // A failed release must not make tugd forget where the last good one kept its data.
  const mounts =
    journal.healthy.length === 0 || runs.release !== intent.release ? await observeMounts(stack, runs.release) : {};
  const watch = await watchAfterDeploy(stack, runs, wasStarted);
  await stack.record({
    ...mounts,
    current: assigned(runs),
    intent: null,
    held: null,
    attempt,
    watch,
    snapshots: withFailure(journal, intent.release, stack.node.clock.now()),
    losses: NO_LOSSES,
  });
  await noteDataAfterWork(stack, journal);
  stack.log.debug(outlook);
  return { result: "failed", work: "deploy", failure: reviveFailure(told) };
}
