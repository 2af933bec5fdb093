// A release can pass its deploy and then fall into a crash loop. The deploy's end notes what it takes to undo it.
import type { ContainerDetails } from "../../../platform/engine/engine.ts";
import { containerLogs } from "../health/container-logs.ts";
import type { CrashLoops } from "../health/crash-loops.ts";
import { seenRun, watchedContainers } from "../health/exits.ts";
import { allOwn, provenOwn } from "../health/own-containers.ts";
import { inspectStack } from "../health/watch.ts";
import { requireImages } from "../prepare/images/restore.ts";
import { ContainerFailure, type StepResult, storeFailure } from "../result.ts";
import type { LockedStack, Stack } from "../stack.ts";
import { type Assigned, appliedRelease, type DeployIntent, type Journal, wasHealthy } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import type { Watch, WatchedDeploy } from "../state/watch.ts";
import { activate } from "./activate.ts";
import { withDependencies } from "./dependencies.ts";

/**
 * The watch with which a deploy ends, well or badly. `runs` is the release that it leaves running, and `wasStarted` says
 * that its `compose up` got to its end.
 */
export async function watchAfterDeploy(stack: Stack, runs: Assigned, wasStarted: boolean): Promise<Watch> {
  const { node, paths, journal } = stack;
  const { watch, intent } = journal;
  if (intent?.kind !== "deploy") return watch;
  const read = (id: string): Promise<Release | undefined> => readRelease(node.disk, paths, id).catch(() => undefined);
  const back = wayBack(journal, intent, runs);
  const [release, before, containers] = await Promise.all([
    read(runs.release),
    typeof back === "object" ? read(back.release) : undefined,
    inspectStack(stack),
  ]);
  if (!release) return { ...watch, deploy: undefined };

  const members = watchedContainers(journal, release, containers);
  const all = containers.filter(({ service, oneOff }) => !oneOff && Object.hasOwn(release.services, service));
  const isNew = (one: ContainerDetails): boolean =>
    !one.oneOff && one.startedAtMs >= intent.started_at && !(members.includes(one) && one.id in watch.runs);
  const changed = [...new Set([...containers.filter(isNew).map(({ service }) => service), intent.job ?? []].flat())];
  const isUntouched = (service: string): boolean =>
    !withDependencies(release, [service]).some((name) => changed.includes(name));
  const rotation = intent.rotation ? { failed: journal.rotation.failed, pending: journal.rotation.pending } : undefined;
  // A publish that changes nothing neither starts the time anew nor takes the way back away.
  const isRepeat = runs.release === intent.release && runs.release === journal.current?.release && watch.deploy;
  return {
    runs: Object.fromEntries(members.map((container) => [container.id, seenRun(container)])),
    exits: watch.exits.filter(({ service }) => isUntouched(service)),
    failed_checks: watch.failed_checks,
    own: wasStarted ? allOwn(release, all) : await provenOwn(stack, release, all),
    deploy: isRepeat
      ? { ...isRepeat, rotation, ...(intent.gated && { back: "lockstep" }) }
      : { at: node.clock.now(), changed, new_image: before && newImageWithData(before, release), back, rotation },
  };
}

function wayBack(journal: Journal, intent: DeployIntent, runs: Assigned): WatchedDeploy["back"] {
  const { healthy, history } = journal;
  const isOlder = history.includes(runs.sha) && history.at(-1) !== runs.sha;
  // Only a rollback that an operator asked for has `pending`.
  if (runs.release !== intent.release || isOlder || intent.pending || wasHealthy(journal, runs.release))
    return "return";
  const last = healthy.at(-1);
  const back = appliedRelease(journal) ?? (last && { ...last, generation: null, origin: intent.origin });
  return back ? (intent.gated ? "lockstep" : back) : "first";
}

function newImageWithData(before: Release, after: Release): string | undefined {
  return Object.entries(after.services).find(([name, { writes_data, image }]) => {
    const old = before.services[name];
    return writes_data && old !== undefined && old.image.id !== image.id;
  })?.[0];
}

/** Takes the deploy's success back, in one write. From there on it is a failed deploy that restores what ran before. */
export async function rollBackLate(
  stack: LockedStack,
  { services, fact }: CrashLoops,
  back: Assigned,
  signal: AbortSignal,
): Promise<StepResult | undefined> {
  const { node, name, paths, journal, log } = stack;
  const { current, watch } = journal;
  if (!current) return undefined;
  await requireImages(stack, await readRelease(node.disk, paths, back.release), signal);
  const crashing = (await node.engine.containers(name)).filter(({ service }) => services.includes(service));
  const failure = new ContainerFailure("CRASH_LOOP", fact, { logs: await containerLogs(stack, crashing) });
  const { rotation } = watch.deploy ?? {};
  return node.admission.admit(name, "recover", async (admitted) => {
    log.warn(fact);
    await node.disk.makeFolder(paths.staging);
    await stack.record({
      current: back,
      healthy: journal.healthy.filter(({ release }) => release !== current.release),
      history: [...journal.history.filter((sha) => sha !== current.sha && sha !== back.sha), back.sha],
      hub_sha: back.origin === "hub" ? back.sha : journal.hub_sha,
      rotation: { ...journal.rotation, ...rotation },
      intent: {
        ...current,
        kind: "deploy",
        step: "restore",
        started_at: node.clock.now(),
        order: current.order ?? "",
        gated: false,
        rotation: rotation && true,
        restore: { release: back.release, failure: { ...storeFailure(stack, failure), step: "health" } },
      },
    });
    return activate(stack, admitted, signal);
  });
}
