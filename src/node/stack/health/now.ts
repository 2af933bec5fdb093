import { hashJson } from "../../../core/canonical-json.ts";
import type { Failure } from "../../../core/failure.ts";
import type { Container } from "../../../platform/engine/engine.ts";
import type { Health } from "../../../protocol/status.ts";
import { wayBackWithData } from "../data/snapshots/way-back.ts";
import { learnSecrets, type Stack } from "../stack.ts";
import type { Release } from "../state/release-record.ts";
import type { Watch } from "../state/watch.ts";
import { planRepairs, waitsForStopped } from "../steps/repair-policy.ts";
import { finishedOf } from "../steps/start.ts";
import { endedNote, stoppedFailure, whoIsStopped } from "../steps/stopped.ts";
import { type CrashLoops, crashLoops, oneWayOf, unexplainedRestarts } from "./crash-loops.ts";
import { explainEndings } from "./endings.ts";
import { observeRuns } from "./exits.ts";
import {
  completedServices,
  endedServices,
  type Finding,
  findingsOf,
  isBroken,
  isGood,
  isLeftStopped,
  plainlyHealthy,
  runningExpectation,
  summarise,
} from "./findings.ts";
import { CHECK_EVERY_MS, withFailedChecks } from "./outside-checks.ts";
import { inspectStack } from "./watch.ts";

/** How a release is doing at this moment. */
export interface HealthNow {
  readonly health: Health;
  readonly code?: string | undefined;
  /** It does not change with time alone, so that a check-in which repeats it writes nothing. */
  readonly detail: string;
  /** The same for a person, with the remedy, where that says more. */
  readonly failure?: Failure | undefined;
  /** There is nothing to repair, to wait for or to enter in the journal. */
  readonly settled: boolean;
  /** The services that are not as they should be. */
  readonly ailing: readonly string[];
  /** The containers with data that someone has stopped. */
  readonly stopped: readonly string[];
  /** The services that ended after their deploy for no known reason. */
  readonly ended: readonly string[];
  /** The services that are not meant to be running: jobs, and others that have run to their end. */
  readonly finished: readonly string[];
  /** Every container runs as it should at this moment, whatever it answers and however often it has crashed. */
  readonly isUp?: boolean;
  readonly loops?: CrashLoops | undefined;
  /** When a container last started, and a hash of all such times. */
  readonly starts?: { readonly lastMs: number; readonly hash: string };
  /** Why the release before may not understand the data any more. */
  readonly oneWay?: string | undefined;
  /** Time alone calls for another look then. */
  readonly dueInMs?: number | undefined;
}

const NOTHING = { ailing: [], stopped: [], ended: [], finished: [] };

/** No repair can start from it, so it counts as settled. */
export function unknownHealth(failure: Failure | undefined): HealthNow {
  return { ...NOTHING, health: "unknown", code: failure?.code, detail: failure?.detail ?? "", failure, settled: true };
}

/** It changes nothing, and asks the engine no more unless `listed` leaves a doubt. */
export async function observeHealth(stack: Stack, release: Release, listed: readonly Container[]): Promise<HealthNow> {
  const [present, watch] = await observeContainers(stack, release, listed);
  const now = stack.node.clock.now();
  const { current } = stack.journal;
  const loops = crashLoops(watch, { release, finished: present.finished, ailing: present.ailing, now });
  const restless = unexplainedRestarts(watch, now).map(({ service }) => service);
  const startedAt = Object.values(watch.runs).map(({ started_at }) => started_at);
  const waits = [loops?.endsInMs, release.manifest.verify && CHECK_EVERY_MS].filter((ms) => ms !== undefined);
  const note = restless.length > 0 && !loops ? `${restless.join(", ")} restarts often, cause unknown.` : "";
  return {
    ...present,
    detail: `${present.detail} ${note}`.trim(),
    ...(loops && {
      health: "unhealthy",
      code: "CRASH_LOOP",
      // The state of a container that is in a loop changes all the time, and says no more.
      detail: [
        loops.fact,
        loops.whyLeft,
        current && !loops.back ? wayBackWithData(stack, current) : "",
        present.ailing.every((name) => loops.services.includes(name)) ? "" : present.detail,
      ]
        .filter(Boolean)
        .join(" "),
      failure: undefined,
    }),
    settled: present.settled && watch === stack.journal.watch && restless.length === 0,
    loops,
    // A start in the future came before the clock was set back.
    starts: {
      lastMs: Math.max(0, ...startedAt.filter((ms) => ms <= now)),
      hash: hashJson(startedAt.sort()).slice(0, 16),
    },
    oneWay: oneWayOf(watch.deploy, present.finished),
    dueInMs: waits.length > 0 ? Math.min(...waits) : undefined,
  };
}

/** How the containers are doing at this moment, and what has happened to them since the journal's last entry. */
async function observeContainers(
  stack: Stack,
  release: Release,
  listed: readonly Container[],
): Promise<[HealthNow, Watch]> {
  const { journal, node } = stack;
  const finished = [...new Set([...release.manifest.jobs, ...finishedOf(stack, release)])];
  const ended = endedServices(journal, release.sha);
  if (plainlyHealthy(stack, release, listed) && journal.watch.failed_checks.length === 0) {
    const healthy = {
      health: "healthy",
      detail: endedNote(ended),
      settled: true,
      isUp: true,
      ended,
      finished,
    } as const;
    return [{ ...NOTHING, ...healthy }, await observeRuns(stack, release, listed)];
  }

  // A health check's complaint may quote a secret.
  const [containers] = await Promise.all([inspectStack(stack), learnSecrets(stack)]);
  const expected = runningExpectation(stack, release, containers);
  const fromEngine = await explainEndings(stack, release, findingsOf(expected, containers, node.clock.now()));
  const findings = withFailedChecks(release, journal.watch, fromEngine, node.clock.now());
  const stillEnded = ended.filter((name) => !containers.some((one) => one.service === name && one.state === "running"));
  const justEnded = findings.filter(({ unexplained }) => unexplained).map(({ service }) => service);
  const allEnded = [...new Set([...stillEnded, ...justEnded])];
  const bad = findings.filter((finding) => !isGood(finding));
  const found = healthOf(stack, release, bad);
  const isWell = findings.every(({ state }) => state === "well") && journal.watch.failed_checks.length === 0;
  const present = {
    ...found,
    detail: `${found.detail} ${endedNote(allEnded)}`.trim(),
    ended: allEnded,
    settled: isWell && stillEnded.length === ended.length,
    isUp: fromEngine.every(isGood),
    ailing: bad.map(({ service }) => service),
    stopped: bad.filter(isLeftStopped).flatMap(({ container }) => container?.name ?? []),
    finished: [...new Set([...finished, ...completedServices(findings)])],
  };
  return [present, await observeRuns(stack, release, containers, containers)];
}

function healthOf(
  stack: Stack,
  release: Release,
  bad: readonly Finding[],
): Pick<HealthNow, "health" | "code" | "detail" | "failure"> {
  const { node, journal } = stack;
  const stopped = bad.filter(isLeftStopped);
  if (bad.length === 0) return { health: "healthy", detail: "" };
  if (bad.some((finding) => isBroken(finding) && !waitsForStopped(release, finding, stopped))) {
    const limits = { history: journal.repairs, cap: node.config.heal_attempts, now: node.clock.now(), asked: false };
    const { leftAlone } = planRepairs(release, bad.filter(isBroken), limits);
    return { health: "unhealthy", code: "UNHEALTHY", detail: [summarise(bad), ...leftAlone].join(" ") };
  }
  if (stopped.length === 0) return { health: "starting", detail: summarise(bad) };
  const failure = stoppedFailure(stack, stopped);
  const detail = `Left alone, since ${whoIsStopped(stopped)}. ${failure.remedy}`;
  return { health: "stopped", code: failure.code, detail, failure };
}
