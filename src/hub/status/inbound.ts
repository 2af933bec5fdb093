// Agents that do not support `specs` tell no status. They list a stack's bundle and containers in each check-in, and
// follow it with a heartbeat report; some count no generations, or know one stack only. This makes the same record of that.
import { someOf } from "../../core/text.ts";
import type { Checkin, ContainerReport, StackStatus } from "../../protocol/checkin.ts";
import { type Attempt, isApplied, type Running } from "../../protocol/status.ts";
import {
  attemptIn,
  type Basis,
  detailsIn,
  type Facts,
  type Heard,
  isOvertaken,
  type StoredReport,
  withCheckin,
  withFacts,
  withReported,
} from "./next-status.ts";
import { CRASH_LOOP, isAbout, provenRelease, type SpecKey, type StatusRecord } from "./status.ts";

type Release = Pick<Running, "sha" | "generation">;
type Health = Pick<Running, "health" | "code" | "detail">;

const HEALTHY: Health = { health: "healthy", detail: "" };
const NO_ENGINE: Health = { health: "unknown", detail: "The node cannot reach its Docker engine." };

/** An agent that knows one stack does not name it: it is the node's only one, or the one that has its bundle. */
export function soleStack(checkin: Checkin, specs: ReadonlyMap<string, SpecKey>): StackStatus[] {
  const { applied_sha, containers = [] } = checkin;
  const names = [...specs].filter(([, { sha }]) => specs.size === 1 || sha === applied_sha).map(([name]) => name);
  return applied_sha && names[0] ? [{ name: names[0], applied_sha, containers }] : [];
}

/** `told` is absent if the check-in does not list the stack. */
export function fromCheckin(basis: Basis, told: StackStatus | undefined): StatusRecord {
  const { before, spec } = basis;
  const servers = before.inbound?.servers;
  const release = releaseIn(spec, told);
  // Some agents list no stacks at all, and only report.
  if (!told && spec && before.containers === undefined) return { ...before, inbound: { servers } };
  if (isBehindReport(basis, told)) return { ...before, inbound: { servers } };
  if (!told) return { ...withCheckin(basis, told, { running: null, attempt: before.attempt }), inbound: undefined };

  const isNew = keyOf(release) !== keyOf(provenRelease(before));
  const attempt = attemptFrom(basis, told, isNew ? release : undefined);
  const isHeldUp = told.paused || attempt?.state === "waiting" || isAbout(spec, attempt);
  const isBeingReplaced = spec !== undefined && !isAbout(spec, release) && !isHeldUp;
  const known = isNew && isAbout(spec, release) ? serversIn(told.containers ?? []) : servers;
  const health = healthFrom(basis, told, { servers: known, isNew, isBeingReplaced });
  const steady_since = told.steadiness && Math.floor(basis.now - told.steadiness.steady_ms);
  // A check-in names no release that failed, though its containers are still there.
  const failed = before.running?.proven === false && told.containers?.length !== 0 ? before.running : null;
  const running = release
    ? {
        ...release,
        release_id: told.release_id ?? (isNew ? null : (before.running?.release_id ?? null)),
        proven: true,
        steady_since,
        ...health,
      }
    : failed;
  return { ...withCheckin(basis, told, { running, attempt }), inbound: { servers: known } };
}

/**
 * Whether a check-in still names the release that a report has since replaced. It may have been under way while the
 * work ended, so it is passed over once.
 */
export function isBehindReport({ before, spec }: Basis, told: StackStatus | undefined): boolean {
  const isAsBefore = !told?.released === !before.released && !told?.paused === !before.paused;
  return isAsBefore && before.inbound?.replaced === keyOf(releaseIn(spec, told));
}

function releaseIn(spec: SpecKey | undefined, told: StackStatus | undefined): Release | undefined {
  return told?.applied_sha
    ? { sha: told.applied_sha, generation: generationOf(spec, told.applied_sha, told.generation) }
    : undefined;
}

/** An agent that counts no generations is known by its sha. 0 stands for what `tugd apply` started. */
function generationOf(spec: SpecKey | undefined, sha: string | null, told: number | null | undefined): number | null {
  return told === undefined && spec?.sha === sha ? spec.generation : told || null;
}

function keyOf(release: Release | undefined): string {
  return release ? `${release.sha}@${release.generation}` : "";
}

function attemptFrom(
  { before: { attempt }, spec }: Basis,
  { applied_sha, generation, waiting }: StackStatus,
  newRelease: Release | undefined,
): Attempt | null {
  const isDown = applied_sha === null && spec?.sha === null && generation === spec.generation;
  const done = isDown ? spec : isAbout(spec, newRelease) ? newRelease : undefined;
  if (done) return { sha: done.sha, generation: done.generation, state: "succeeded", detail: "" };
  if (waiting && !(attempt?.state === "failed" && isAbout(spec, attempt))) {
    const code = /^[A-Z_]+(?=: )/.exec(waiting)?.[0];
    return { sha: spec?.sha ?? null, generation: null, state: "waiting", code, detail: waiting };
  }
  return attempt?.state === "waiting" && attempt.generation === null ? null : attempt;
}

function healthFrom(
  { before, spec, now }: Basis,
  { containers, stopped = [], ended = [], steadiness }: StackStatus,
  { servers, isNew, isBeingReplaced }: { servers?: readonly string[]; isNew: boolean; isBeingReplaced: boolean },
): Health {
  if (containers === null) return NO_ENGINE;
  if (stopped.length > 0) {
    const detail = `Someone stopped ${someOf(stopped)}. The node starts it an hour later, or at \`tugd resume\`.`;
    return { health: "stopped", detail };
  }
  const loop = steadiness?.crash_loop;
  // A container that the release left alone may have its restarts from before.
  if (loop && now - loop.ago_ms > (spec?.assigned_at ?? 0))
    return { health: "unhealthy", code: CRASH_LOOP, detail: loop.detail };
  const old = isNew ? null : before.running;
  const ailment = ailmentIn(containers, servers, ended);
  // A heartbeat knows more than a list of containers shows.
  const isAsBefore = JSON.stringify(containers) === JSON.stringify(before.containers);
  const isReported = old?.health === "unhealthy" && old.code && old.code !== CRASH_LOOP;
  if (isReported && (ailment || isAsBefore)) return { health: old.health, code: old.code, detail: old.detail };
  if (!ailment || (isAsBefore && old?.health === "healthy"))
    return { ...HEALTHY, detail: ended.length > 0 ? `${someOf(ended)} ended, cause unknown.` : "" };
  // The containers may already be those of the next release.
  return { health: isBeingReplaced ? "unknown" : "unhealthy", detail: ailment };
}

function serversIn(containers: readonly ContainerReport[]): string[] {
  return [
    ...new Set(containers.filter(({ state }) => state === "running").map((one) => one.service || one.name)),
  ].sort();
}

/** `servers` ran while the release was healthy. Any other container may be the job of a deploy that failed. */
function ailmentIn(
  containers: readonly ContainerReport[],
  servers: readonly string[] = [],
  ended: readonly string[] = [],
): string | undefined {
  const serviceOf = ({ service, name }: ContainerReport): string => service || name;
  const own = containers.filter((one) => servers.length === 0 || servers.includes(serviceOf(one)));
  const ailing = own.find((one) => isAiling(one) && !ended.includes(one.service));
  if (ailing) return `${ailing.name} is ${ailing.state === "running" ? ailing.health : ailing.state}.`;
  const gone = servers.find((service) => !own.some((one) => serviceOf(one) === service));
  return gone && `${gone} has no container.`;
}

function isAiling({ state, health, exit_code }: ContainerReport): boolean {
  return state === "running" ? health === "unhealthy" : state !== "exited" || Boolean(exit_code);
}

export function fromReport(basis: Basis, told: StoredReport): Heard {
  const { before, spec, now } = basis;
  const sha = told.result === "down" ? null : told.sha;
  const report = { ...told, generation: generationOf(spec, sha, told.generation), detail: inThePast(told.detail) };
  const { result, work, generation, running_sha = sha } = report;
  const isOfRunning = sha !== null && isApplied({ sha, generation }, provenRelease(before));
  const isOfHealth = work === "heal" || (!work && isOfRunning && running_sha === sha && !repeats(before, report));
  // These agents call an engine that is restarting a failure, and then go on by themselves.
  const isDelay = result === "failed" && report.code === "DOCKER_MISSING";
  const attempt: Attempt = { ...attemptIn(report), ...(isDelay && { state: "waiting" }) };
  const meaning = { generation, ...(!isDelay && (isOfHealth ? { ailing: result === "failed" } : { ended: attempt })) };
  // After an outage the check-in comes before the reports that were kept, and may show that a retry has worked.
  const isUndone = isOfRunning && running_sha !== sha && told.generation !== undefined;
  if (isUndone || isOvertaken(basis, isOfHealth ? { ...report, work: "heal" } : report))
    return { status: before, ...meaning, late: true, undone: isUndone };

  const running = runningFrom(basis, report, isOfHealth);
  const isSettled = isOfHealth && (result === "failed" || !spec || !isAbout(spec, report));
  const next = withFacts(basis, { running, attempt: isSettled ? before.attempt : attempt });
  const [was, is] = [keyOf(provenRelease(before)), keyOf(provenRelease(next))];
  const inbound = {
    servers: result === "applied" ? serversIn(report.containers) : before.inbound?.servers,
    replaced: was === is ? before.inbound?.replaced : was,
  };
  const isGone = result === "down" && !isAbout(attempt, before.attempt) && before.containers;
  return {
    status: {
      ...withReported(next, isOfHealth ? { ...report, cause: undefined } : report, now),
      ...detailsIn(report, generation),
      inbound,
      ...(isGone && { containers: [] }),
    },
    ...meaning,
    late: false,
  };
}

/** A deploy that renews secrets keeps its generation. Heartbeats then repeat its failure, though the release is well. */
function repeats({ attempt }: StatusRecord, report: StoredReport): boolean {
  return (
    report.result === "failed" &&
    isAbout(attemptIn(report), attempt) &&
    attempt?.state === "failed" &&
    attempt.code === report.code
  );
}

function runningFrom({ before }: Basis, report: StoredReport, isOfHealth: boolean): Facts["running"] {
  const { result, sha, generation = null, release_id, code, detail, containers } = report;
  const { running: old } = before;
  if (result === "down") return null;
  if (sha !== null && (result === "applied" || isOfHealth)) {
    const same = isApplied({ sha, generation }, old) ? old : null;
    const release = { sha, generation, release_id: release_id ?? same?.release_id ?? null, proven: true };
    if (result === "failed")
      return {
        ...release,
        ...(code === "DOCKER_MISSING" ? NO_ENGINE : { health: "unhealthy", code: code ?? "UNHEALTHY", detail }),
      };
    // Only a check-in tells of these, and of their end.
    const lasts = same && (same.health === "healthy" || same.health === "stopped" || same.code === CRASH_LOOP);
    return lasts ? { ...same, ...release } : { ...release, ...(before.containers === null ? NO_ENGINE : HEALTHY) };
  }
  const { running_sha: runs = old?.sha } = report;
  if (!runs) return null;
  const same = old?.sha === runs ? old : null;
  if (same && !report.work && (same.health !== "unknown" || containers.length === 0)) return same;
  const release = {
    sha: runs,
    generation: same?.generation ?? null,
    release_id: release_id ?? same?.release_id ?? null,
  };
  const proven = same ? same.proven : runs !== sha || report.work === "rollback";
  if (!proven) return { ...release, proven, health: "unhealthy", detail: "Its deploy failed." };
  if (same && containers.length === 0) return same;
  const ailment = code === "RESTORE_FAILED" ? "Restoring it failed." : ailmentIn(containers, before.inbound?.servers);
  return { ...release, proven, ...(ailment ? { health: "unhealthy", detail: ailment } : HEALTHY) };
}

/** Released agents end a failure with what ran at that moment, and repeat it for as long as the failure stands. */
export function inThePast(detail: string): string {
  return detail
    .replace(" was restored and now runs.", " was restored.")
    .replace(" stays for inspection:", " was left for inspection:")
    .replace(/ No healthy release is running; \w+ is current\./, "");
}
