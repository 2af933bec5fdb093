import { backoffMs } from "../../../core/duration.ts";
import { isFailure, toFailure } from "../../../core/failure.ts";
import { missingForRepair } from "../data/guards/data.ts";
import { lossFailure } from "../data/losses.ts";
import { noteDataAfterWork } from "../data/observe.ts";
import { withFailure } from "../data/snapshots/rules.ts";
import { containerLogs } from "../health/container-logs.ts";
import { crashLoops } from "../health/crash-loops.ts";
import { explainEndings } from "../health/endings.ts";
import { awaitNextExit, recordRuns } from "../health/exits.ts";
import {
  completedServices,
  type Expectation,
  expectedServices,
  type Finding,
  findingsOf,
  isBroken,
  isGood,
  isLeftStopped,
  membersOf,
  runningExpectation,
  summarise,
} from "../health/findings.ts";
import { observeHealth } from "../health/now.ts";
import { checkFromOutside } from "../health/outside-checks.ts";
import { isUnlabelled, stackContainers } from "../health/unlabelled.ts";
import { awaitHealth, inspectStack } from "../health/watch.ts";
import { observe } from "../observe.ts";
import { requireImages } from "../prepare/images/restore.ts";
import { ContainerFailure, failedResult, healthyResult, reviveFailure, type StepResult } from "../result.ts";
import type { LockedStack, Stack } from "../stack.ts";
import { appliedRelease } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import { unhealthy } from "./compose-up.ts";
import { freeNames } from "./in-the-way.ts";
import { noteAddresses, upInPlace } from "./in-use.ts";
import { recordSuccess } from "./record.ts";
import { stopAndRemove } from "./remove-containers.ts";
import { planRepairs, recentRepairs, waitsForStopped } from "./repair-policy.ts";
import { finishedOf, readyToStart, recordFinished } from "./start.ts";
import { noticeRestarted, recordEndings, stopForNow, stoppedFailure } from "./stopped.ts";

const REPAIR_BACKOFF = { firstMs: 1000, capMs: 60_000 };
/** A slow start after a reboot must not hold up the node's other work for all of its start period. */
const PATIENCE = { heal: { atMostMs: 120_000 }, resume: {} };
export const LOOK_AGAIN_MS = 5000;
type Purpose = "heal" | "resume";

/** Looks at the current release, and repairs what was stopped, removed or stays unhealthy. It needs only this node. */
export async function repairStack(
  stack: LockedStack,
  signal: AbortSignal,
  purpose: Purpose = "heal",
): Promise<StepResult> {
  const { current } = stack.journal;
  if (!current) return { result: "idle" };
  const release = await readRelease(stack.node.disk, stack.paths, current.release);
  const losses = await missingForRepair(stack, release);
  if (losses.length > 0 && !appliedRelease(stack.journal)) return failedResult(lossFailure(stack, losses));
  const withheld = losses.map(({ mount }) => mount.service);
  const looked = await lookAfter(stack, release, { signal, purpose, withheld });
  if (purpose === "heal") await awaitNextExit(stack, release, signal);
  const result = await withCrashLoops(stack, release, looked);
  if (result.work) await noteDataAfterWork(stack, stack.journal);
  return losses.length > 0
    ? { ...failedResult(lossFailure(stack, losses)), work: result.work, dueInMs: result.dueInMs }
    : result;
}

function isLooping({ journal, node }: Stack, release: Release): boolean {
  return crashLoops(journal.watch, { release, finished: [], ailing: [], now: node.clock.now() }) !== undefined;
}

/** A container that runs again is not healthy for that, if it keeps crashing. */
async function withCrashLoops(stack: LockedStack, release: Release, result: StepResult): Promise<StepResult> {
  if (!appliedRelease(stack.journal) || !isLooping(stack, release)) return result;
  const containers = await stackContainers(stack);
  const { loops, detail } = await observeHealth(stack, release, containers);
  if (!loops) return result;
  const { journal, node } = stack;
  if (journal.snapshots?.some(({ before, failed_at }) => before?.id === release.id && failed_at === undefined))
    await stack.record({ snapshots: withFailure(journal, release.id, node.clock.now()) });
  const crashing = containers.filter(({ service }) => loops.services.includes(service));
  const failure = new ContainerFailure("UNHEALTHY", detail, { logs: await containerLogs(stack, crashing) });
  return { ...result, result: "failed", failure, detail: result.failure && result.detail };
}

/** The `withheld` services lack their data. The others are looked after all the same. */
async function lookAfter(
  stack: LockedStack,
  release: Release,
  { signal, purpose, withheld }: { signal: AbortSignal; purpose: Purpose; withheld: readonly string[] },
): Promise<StepResult> {
  const containers = await inspectStack(stack);
  await noticeRestarted(stack, release, containers);
  await recordRuns(stack, release, containers);
  const expected = runningExpectation(stack, release, containers);
  const now = findingsOf(expected, containers, stack.node.clock.now());
  if (!appliedRelease(stack.journal))
    return inspectFailed(stack, release, await checkFromOutside(stack, release, now, { signal }));

  let findings = await noteEndings(stack, release, now);
  if (!findings.every(isGood) && !findings.some(isBroken)) {
    findings = await noteEndings(stack, release, await awaitHealth(stack, expected, signal, PATIENCE[purpose]));
  }
  findings = await checkFromOutside(stack, release, findings, { signal });
  if (!findings.some(isBroken)) return resultFor(stack, release, findings);

  const limits = {
    history: stack.journal.repairs,
    cap: stack.node.config.heal_attempts,
    asked: purpose === "resume",
    withheld,
    now: stack.node.clock.now(),
  };
  const plan = planRepairs(release, findings.filter(isBroken), limits);
  const notes = { detail: plan.notes.join(" "), dueInMs: plan.dueInMs };
  if (plan.repairs.length === 0) return { ...(await resultFor(stack, release, findings)), ...notes };

  const after = await repair(stack, { ...expected, finished: finishedOf(stack, release) }, plan.repairs, {
    signal,
    purpose,
    resting: [...withheld, ...findings.filter(isLeftStopped).map(({ service }) => service)],
  });
  const repaired = [...new Set(plan.repairs.map(({ service }) => service))];
  if (after.result !== "failed")
    return { ...after, work: "heal", detail: `Repaired ${repaired.join(", ")}. ${after.detail ?? ""}`.trim() };
  const waits = repaired.map((service) => stack.journal.repairs[service]?.at(-1)?.wait_ms ?? 0);
  return {
    ...after,
    work: "heal",
    detail: `Tried to repair ${repaired.join(", ")}. ${notes.detail}`.trim(),
    dueInMs: Math.min(...waits),
  };
}

async function noteEndings(stack: LockedStack, release: Release, seen: readonly Finding[]): Promise<Finding[]> {
  const findings = await explainEndings(stack, release, seen);
  await recordEndings(stack, release, findings);
  await recordRuns(stack, release, await inspectStack(stack));
  return findings;
}

/** How the stack stands when nothing more is done about these findings. */
async function resultFor(stack: Stack, release: Release, findings: readonly Finding[]): Promise<StepResult> {
  const bad = findings.filter((finding) => !isGood(finding));
  if (bad.length === 0) return healthyResult(stack);
  const stopped = bad.filter(isLeftStopped);
  if (bad.some((finding) => finding.late || (isBroken(finding) && !waitsForStopped(release, finding, stopped))))
    return failedResult(await unhealthy(stack, findings));
  if (stopped.length === 0) return { result: "waiting", detail: `Starting: ${summarise(bad)}`, dueInMs: LOOK_AGAIN_MS };
  const dueInMs = Math.min(...stopped.map(({ leftForMs = 0 }) => leftForMs));
  return { ...failedResult(stoppedFailure(stack, stopped)), dueInMs };
}

/** A release that failed stays untouched for inspection. If it turns out to have been merely slow, it counts. */
async function inspectFailed(stack: LockedStack, release: Release, findings: readonly Finding[]): Promise<StepResult> {
  const { current, attempt } = stack.journal;
  const jobsDone = Object.entries(release.services).every(
    ([name, { role }]) => role !== "job" || finishedOf(stack, release).includes(name),
  );
  const up = findings.every(
    ({ state, service }) =>
      state === "well" || (state === "complete" && release.services[service]?.role === "one-shot"),
  );
  if (current && jobsDone && up && findings.length > 0 && !isLooping(stack, release)) {
    await recordFinished(stack, release, completedServices(findings));
    return recordSuccess(stack, current);
  }
  return failedResult(attempt?.sha === release.sha ? reviveFailure(attempt.failure) : await unhealthy(stack, findings));
}

async function repair(
  stack: LockedStack,
  expected: Expectation,
  repairs: readonly Finding[],
  { signal, purpose, resting }: { signal: AbortSignal; purpose: Purpose; resting: readonly string[] },
): Promise<StepResult> {
  const { node, name, log } = stack;
  const { release } = expected;
  const broken = repairs.map(({ service }) => service);
  // What shares a container's network has to start again with it.
  const joiners = expectedServices(release, expected.finished)
    .filter(
      ([service, { joins }]) =>
        joins.some((host) => broken.includes(host)) && !release.manifest.no_heal.includes(service),
    )
    .map(([service]) => service)
    .filter((service) => !resting.includes(service));
  const services = [...new Set([...broken, ...joiners])];
  return node.admission.admit(name, purpose, async (admitted) => {
    log.warn(`Repairing: ${repairs.map(({ reason }) => reason).join("; ")}.`);
    // Counted first, so that a repair which kills the agent is counted too.
    await countRepairs(stack, services, true);
    try {
      if (repairs.some(({ state }) => state === "other")) await requireImages(stack, release, signal, services);
      await clearAway(stack, repairs);
      await freeNames(stack, release, services);
      await releaseJoiners(stack, release, services);
      const before = await readyToStart(stack, { release, admitted, signal, services });
      const forCompose = services.filter(
        (service) => !before.some((c) => c.service === service && isUnlabelled(stack.journal, c.id)),
      );
      if (forCompose.length > 0)
        await upInPlace(
          stack,
          { release, admitted, signal },
          { expected, services: forCompose, mode: "add", before, signal },
        );
    } catch (error) {
      if (!isFailure(error, "UNHEALTHY", "START_FAILED")) throw error;
      return failedResult(error);
    }
    const own = await noteEndings(stack, release, await awaitHealth(stack, expected, signal, { only: services }));
    if (!own.every(isGood)) return failedResult(await unhealthy(stack, own));
    await countRepairs(stack, services, false);
    await noteAddresses(stack, await inspectStack(stack));
    const rest = await noteEndings(stack, release, await awaitHealth(stack, expected, signal, PATIENCE[purpose]));
    return resultFor(stack, release, await checkFromOutside(stack, release, rest, { signal, restarted: services }));
  });
}

async function clearAway(stack: LockedStack, broken: readonly Finding[]): Promise<void> {
  const { node, journal } = stack;
  for (const { container, state } of broken) {
    if (!container) continue;
    // Compose then starts it again, after what it depends on.
    if (state === "unhealthy") await stopForNow(stack, container);
    if (state === "other") await stopAndRemove(stack, container.id);
    else if (container.state === "dead") await node.engine.removeContainer(container.id);
    else if (isUnlabelled(journal, container.id)) await node.engine.control(container.id, "restart");
  }
}

/** Stops the containers that are to join their hosts anew. One whose host was removed can never start again. */
async function releaseJoiners(stack: LockedStack, release: Release, services: readonly string[]): Promise<void> {
  const { engine } = stack.node;
  const joiners = services.filter((service) => release.services[service]?.joins.length);
  if (joiners.length === 0) return;
  const containers = await inspectStack(stack);
  for (const container of joiners.flatMap((service) => membersOf(containers, service))) {
    const { id, joined = [] } = container;
    await stopForNow(stack, container);
    const hosts = await Promise.all(joined.map((host) => engine.inspect(host)));
    if (hosts.includes(undefined)) await engine.removeContainer(id);
  }
}

/** A repair is entered with a wait before the next, which is dropped again once it has worked. */
function countRepairs(stack: LockedStack, services: readonly string[], starting: boolean): Promise<void> {
  const { node, journal } = stack;
  const now = node.clock.now();
  const entries = services.map((service) => {
    const recent = recentRepairs({ history: journal.repairs, now }, service);
    const wait_ms = starting ? backoffMs(recent.length + 1, REPAIR_BACKOFF, node.random) : 0;
    return [service, [...(starting ? recent : recent.slice(0, -1)), { at: now, wait_ms }]];
  });
  return stack.record({ repairs: { ...journal.repairs, ...Object.fromEntries(entries) } });
}

/** A download, a pull or a build can hold the stack's lock for an hour. What runs is repaired meanwhile. */
export async function repairingMeanwhile<T>(
  stack: LockedStack,
  signal: AbortSignal,
  work: () => Promise<T>,
): Promise<T> {
  const over = new AbortController();
  const end = (): void => over.abort();
  signal.addEventListener("abort", end);
  const looking = (async () => {
    while (!signal.aborted && !over.signal.aborted) {
      await stack.node.clock.sleep(LOOK_AGAIN_MS, over.signal).then(
        () => repairIfBroken(stack, over.signal).catch((error) => stack.log.debug(`No repair: ${toFailure(error)}`)),
        () => undefined,
      );
    }
  })();
  try {
    return await work();
  } finally {
    signal.removeEventListener("abort", end);
    end();
    await looking;
  }
}

async function repairIfBroken(stack: LockedStack, signal: AbortSignal): Promise<void> {
  if (!appliedRelease(stack.journal) || (await observe(stack)).observed.health?.settled) return;
  const { work, detail } = await repairStack(stack, signal);
  if (work && detail) stack.log.info(detail);
}
