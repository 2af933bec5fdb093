import type { Failure } from "../../../core/failure.ts";
import type { Container } from "../../../platform/engine/engine.ts";
import type { Health } from "../../../protocol/status.ts";
import { learnSecrets, type Stack } from "../stack.ts";
import type { Release } from "../state/release-record.ts";
import { planRepairs, waitsForStopped } from "../steps/repair-policy.ts";
import { finishedOf } from "../steps/start.ts";
import { endedNote, stoppedFailure, whoIsStopped } from "../steps/stopped.ts";
import { explainEndings } from "./endings.ts";
import {
  completedServices,
  endedServices,
  examine,
  type Finding,
  isBroken,
  isGood,
  isLeftStopped,
  plainlyHealthy,
  runningExpectation,
  summarise,
} from "./examine.ts";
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
  /** The services that are not meant to be running: jobs, and others that have run to their end. */
  readonly finished: readonly string[];
}

const NOTHING = { ailing: [], stopped: [], finished: [] };

/** No repair can start from it, so it counts as settled. */
export function unknownHealth(failure: Failure | undefined): HealthNow {
  return { ...NOTHING, health: "unknown", code: failure?.code, detail: failure?.detail ?? "", failure, settled: true };
}

/** It changes nothing, and asks the engine no more unless `listed` leaves a doubt. */
export async function observeHealth(stack: Stack, release: Release, listed: readonly Container[]): Promise<HealthNow> {
  const { journal, node } = stack;
  const finished = [...new Set([...release.manifest.jobs, ...finishedOf(stack, release)])];
  const ended = endedServices(journal, release.sha);
  if (plainlyHealthy(release, journal, listed))
    return { ...NOTHING, health: "healthy", detail: endedNote(ended), settled: true, finished };

  // A health check's complaint may quote a secret.
  const [containers] = await Promise.all([inspectStack(stack), learnSecrets(stack)]);
  const expected = runningExpectation(release, finishedOf(stack, release), containers);
  const findings = await explainEndings(stack, release, examine(expected, containers, node.clock.now()));
  const stillEnded = ended.filter((name) => !containers.some((one) => one.service === name && one.state === "running"));
  const justEnded = findings.filter(({ unexplained }) => unexplained).map(({ service }) => service);
  const bad = findings.filter((finding) => !isGood(finding));
  const found = healthOf(stack, release, bad);
  return {
    ...found,
    detail: `${found.detail} ${endedNote([...new Set([...stillEnded, ...justEnded])])}`.trim(),
    settled: findings.every(({ state }) => state === "well") && stillEnded.length === ended.length,
    ailing: bad.map(({ service }) => service),
    stopped: bad.filter(isLeftStopped).flatMap(({ container }) => container?.name ?? []),
    finished: [...new Set([...finished, ...completedServices(findings)])],
  };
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
