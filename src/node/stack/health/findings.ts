import type { Container, ContainerDetails } from "../../../platform/engine/engine.ts";
import type { Stack } from "../stack.ts";
import type { Journal } from "../state/journal.ts";
import type { Release, ServiceRecord } from "../state/release-record.ts";
import { isOther } from "./own-containers.ts";
import type { Observed, Stop } from "./runs.ts";

/** Docker restarts after 100, 200 and 400 ms, so a loop shows within a second, while one false start is forgiven. */
export const CRASH_LOOP_RESTARTS = 3;
/** After a run of this length the engine restarts a container at once, however often it has done so before. */
const STEADY_RUN_MS = 10_000;
const MAX_COMPLAINT_CHARS = 200;

export interface Expectation {
  readonly release: Release;
  /** Jobs and one-shots that have had their run; whether their containers are still there does not matter. */
  readonly finished: readonly string[];
  /** Restart counts from before this piece of work, by container id. */
  readonly restartsBefore: ReadonlyMap<string, number>;
  /** Absent where Compose has just seen to it that all containers are the release's. */
  readonly isOther?: ((container: Container) => boolean) | undefined;
}

export interface Finding {
  readonly service: string;
  readonly container?: ContainerDetails;
  readonly state:
    | "well"
    | "complete"
    | "pending"
    | "missing"
    | "stopped"
    | "unhealthy"
    | "crashing"
    /** It fails a check from outside, in a way that a restart cannot change. */
    | "failing"
    /** It was not made from this release. */
    | "other"
    | "frozen"
    | "hook-due"
    | "cut-off";
  readonly reason: string;
  readonly settlesInMs?: number;
  /** It is still pending, and its time is up. */
  readonly late?: boolean;
  /** It counts as complete only because nothing says that it is a server, or that it was stopped. */
  readonly unexplained?: boolean;
  /** The request that it ended on. */
  readonly stop?: Stop;
  /** For so much longer that request keeps it from being started. */
  readonly leftForMs?: number;
}

export function isLeftStopped({ leftForMs = 0 }: Finding): boolean {
  return leftForMs > 0;
}

export function isBroken({ state }: Finding): boolean {
  return state !== "well" && state !== "complete" && state !== "pending";
}

export function isGood({ state }: Finding): boolean {
  return state === "well" || state === "complete";
}

export function membersOf<T extends Container>(containers: readonly T[], service: string): T[] {
  return containers.filter((container) => container.service === service && !container.oneOff);
}

/** The services that should have containers now. */
export function expectedServices(release: Release, finished: readonly string[]): [string, ServiceRecord][] {
  return Object.entries(release.services).filter(([name, { role }]) => role !== "job" && !finished.includes(name));
}

/** For a release that has been running: a container with restarts behind it is in a loop as soon as it is seen to end quickly again. */
export function runningExpectation(
  stack: Stack,
  release: Release,
  containers: readonly ContainerDetails[],
): Expectation {
  const forgiven = ({ state, restartCount, startedAtMs, finishedAtMs }: ContainerDetails): number =>
    state === "restarting" && finishedAtMs - startedAtMs < STEADY_RUN_MS
      ? 0
      : Math.max(0, restartCount - CRASH_LOOP_RESTARTS + 1);
  return {
    release,
    finished: stack.journal.finished[release.sha] ?? [],
    restartsBefore: new Map(containers.map((container) => [container.id, forgiven(container)])),
    isOther: (container) => isOther(stack, release, container),
  };
}

/**
 * What each expected container is doing. `upSince` tells when its process began, where that is known more exactly.
 * A start in the future came before the clock was set back, and is not waited for.
 */
export function findingsOf(
  expected: Expectation,
  containers: readonly Observed[],
  now: number,
  upSince = ({ startedAtMs }: Observed): number => (startedAtMs > now ? 0 : startedAtMs),
): Finding[] {
  return expectedServices(expected.release, expected.finished).flatMap(([service, record]) => {
    const members = membersOf(containers, service);
    const findings = members.map((container): Finding => {
      const lost = container.state === "running" ? lostHost(record, container, containers) : undefined;
      const finding = lost
        ? ({ state: "cut-off", reason: `is cut off from ${lost}` } as const)
        : findingOf(expected, record, container, now - upSince(container));
      return { ...finding, service, container, reason: `${container.name} ${finding.reason}` };
    });
    if (members.length >= record.replicas) return findings;
    const reason = `${service} has ${members.length === 0 ? "no container" : `${members.length} of ${record.replicas} containers`}`;
    return [...findings, { service, state: "missing", reason } as const];
  });
}

/** A container that shares another's network is left with a dead one when that other stops or starts anew. */
export function lostHost(
  { joins }: ServiceRecord,
  { joined = [], startedAtMs }: ContainerDetails,
  containers: readonly ContainerDetails[],
): string | undefined {
  const serves = (host: ContainerDetails): boolean =>
    joined.includes(host.id) &&
    // One that is restarting has a finding of its own, which says more.
    (host.state === "restarting" || (["running", "paused"].includes(host.state) && host.startedAtMs <= startedAtMs));
  return joins.find((service) => !membersOf(containers, service).some(serves));
}

function findingOf(
  { release, restartsBefore, isOther }: Expectation,
  { role }: ServiceRecord,
  container: Observed,
  upMs: number,
): Pick<Finding, "state" | "reason" | "settlesInMs"> {
  const { state, health } = container;
  const restarts = container.restartCount - (restartsBefore.get(container.id) ?? 0);
  if (isOther?.(container)) return { state: "other", reason: "was not made from this release" };
  if (state === "exited" && container.exitCode === 0 && role !== "server")
    return { state: "complete", reason: "is complete" };
  if (state === "paused") return { state: "frozen", reason: "is paused" };
  if (state !== "running" && state !== "restarting") return { state: "stopped", reason: howItEnded(container) };
  if (state === "running" && container.hookDue && restarts < CRASH_LOOP_RESTARTS)
    return { state: "hook-due", reason: "has not got through its post_start hooks" };
  if (state === "running" && health === "healthy" && role !== "one-shot")
    return { state: "well", reason: "is healthy" };
  if (restarts >= CRASH_LOOP_RESTARTS)
    return { state: "crashing", reason: `keeps restarting (${container.restartCount} times)${lastExit(container)}` };
  if (state === "restarting") return { state: "pending", reason: `is restarting${lastExit(container)}` };
  if (role === "one-shot") return { state: "pending", reason: "has not finished" };
  if (health === "unhealthy") return { state: "unhealthy", reason: `is unhealthy${complaintOf(container)}` };
  if (health === "starting")
    return { state: "pending", reason: `has not passed its health check${complaintOf(container)}` };
  const settlesInMs = release.manifest.settle_s * 1000 - upMs;
  if (settlesInMs <= 0) return { state: "well", reason: "is up" };
  return { state: "pending", reason: `has not stayed up for ${release.manifest.settle_s} s`, settlesInMs };
}

export function howItEnded(container: ContainerDetails): string {
  if (container.state === "created") return `was created but never started${complaintOf(container)}`;
  if (container.state !== "exited") return `is ${container.state}`;
  return `exited with code ${container.exitCode}${container.oomKilled ? ", out of memory" : ""}${complaintOf(container)}`;
}

function lastExit({ exitCode }: ContainerDetails): string {
  return exitCode === null ? "" : `, last with exit code ${exitCode}`;
}

function complaintOf({ complaint }: ContainerDetails): string {
  // A long one is left out whole: cutting it could cut a secret past recognition.
  return complaint && complaint.length <= MAX_COMPLAINT_CHARS ? ` (${complaint})` : "";
}

/** True when the engine's list alone proves the stack healthy. False means only that it needs a closer look. */
export function plainlyHealthy(stack: Stack, release: Release, containers: readonly Container[]): boolean {
  const { journal } = stack;
  const ended = endedServices(journal, release.sha);
  if (containers.some(({ service, state, oneOff }) => ended.includes(service) && state === "running" && !oneOff))
    return false;
  const settled = ({ state, health, upAtLeastMs = 0 }: Container): boolean =>
    state === "running" &&
    (health ? health === "healthy" : upAtLeastMs >= Math.max(1000, release.manifest.settle_s * 1000));
  const expected = expectedServices(release, journal.finished[release.sha] ?? []);
  return expected.every(([service, { replicas, role, joins }]) => {
    const members = membersOf(containers, service);
    const isPlain = role !== "one-shot" && joins.length === 0 && !Object.hasOwn(journal.hooks_due, service);
    return (
      isPlain && members.length >= replicas && members.every((one) => settled(one) && !isOther(stack, release, one))
    );
  });
}

/** The services that ended after their deploy with no known cause. They are not started again. */
export function endedServices({ ended, finished }: Journal, sha: string): string[] {
  return (ended[sha] ?? []).filter((service) => finished[sha]?.includes(service));
}

/** The services all of whose containers have run to their end. */
export function completedServices(findings: readonly Finding[]): string[] {
  const unfinished = new Set(findings.filter(({ state }) => state !== "complete").map(({ service }) => service));
  return [...new Set(findings.map(({ service }) => service))].filter((service) => !unfinished.has(service));
}

export function summarise(findings: readonly Finding[]): string {
  return `${findings.map(({ reason }) => reason).join("; ")}.`;
}
