import { formatAge } from "../../../core/duration.ts";
import { hasData } from "../health/endings.ts";
import { type Finding, isLeftStopped } from "../health/findings.ts";
import { type Journal, remainingMs, type Wait } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";
import { withDependencies } from "./dependencies.ts";

/** Repairs older than this no longer count towards the cap. */
const WINDOW_MS = 3_600_000;

export interface RepairPlan {
  readonly repairs: Finding[];
  /** Why the other findings are only reported. */
  readonly notes: string[];
  /** Those of the notes that do not change with time. */
  readonly leftAlone: string[];
  readonly dueInMs: number | undefined;
}

export interface RepairLimits {
  readonly history: Journal["repairs"];
  readonly cap: number;
  readonly now: number;
  /** An operator has just asked for the stack to run, so what is not running is started whatever the limits. */
  readonly asked: boolean;
  /** The services whose data is missing. Nothing starts those. */
  readonly withheld?: readonly string[] | undefined;
}

export function recentRepairs({ history, now }: Pick<RepairLimits, "history" | "now">, service: string): Wait[] {
  return (history[service] ?? []).filter(({ at }) => at <= now && now - at < WINDOW_MS);
}

/** Which broken containers to repair now. */
export function planRepairs(release: Release, broken: readonly Finding[], limits: RepairLimits): RepairPlan {
  const repairs: Finding[] = [];
  const notes = new Set<string>();
  const delays = new Set<string>();
  const due: number[] = [];
  const resting = broken.filter(isLeftStopped);
  due.push(...resting.map(({ leftForMs = 0 }) => leftForMs));
  const withheld = broken.filter(({ service }) => limits.withheld?.includes(service));
  for (const finding of broken) {
    const { service } = finding;
    if (waitsForStopped(release, finding, [...resting, ...withheld])) continue;
    const forEngine = standsInForEngine(release, finding);
    const exemption = forEngine ? undefined : exemptionOf(release, finding);
    const recent = recentRepairs(limits, service);
    const [first, last] = [recent[0], recent.at(-1)];
    const waitMs = last ? remainingMs(last, limits.now) : 0;
    if (limits.asked && ["missing", "stopped", "cut-off", "hook-due"].includes(finding.state)) repairs.push(finding);
    else if (exemption) notes.add(`${service} is left as it is: ${exemption}.`);
    else if (recent.length >= limits.cap && !forEngine) {
      notes.add(`${service} has reached the cap of ${limits.cap} repairs in an hour, and is left as it is.`);
      if (first) due.push(first.at + WINDOW_MS - limits.now);
    } else if (waitMs > 0) {
      delays.add(`The next repair of ${service} is in ${formatAge(waitMs + 999)}.`);
      due.push(waitMs);
    } else repairs.push(finding);
  }
  // A container can only join one that runs.
  const staysDown = (host: string): boolean =>
    broken.some(
      (finding) => finding.service === host && !repairs.includes(finding) && finding.container?.state !== "running",
    );
  const possible = repairs.filter(({ service }) => !release.services[service]?.joins.some(staysDown));
  return {
    repairs: possible,
    notes: [...notes, ...delays],
    leftAlone: [...notes],
    dueInMs: due.length > 0 ? Math.min(...due) : undefined,
  };
}

/**
 * Whether it shares the wait of a container that is left stopped. Its replicas do, since Compose starts them together.
 * So does what depends on it and is ill without it, or was stopped along with it.
 */
export function waitsForStopped(release: Release, finding: Finding, resting: readonly Finding[]): boolean {
  const { service, state, stop } = finding;
  const follows = ["unhealthy", "crashing", "failing", "cut-off"].includes(state) || (stop !== undefined && !stop.ours);
  const needs = follows ? withDependencies(release, [service]) : [service];
  return resting.some((stopped) => needs.includes(stopped.service));
}

/** Placement took the service's restart policy away, and the engine knows neither `no_heal` nor a cap. */
function standsInForEngine({ services }: Release, { service, state, container }: Finding): boolean {
  return state === "stopped" && services[service]?.restarts === true && container?.restartPolicy === "no";
}

function exemptionOf({ manifest, services }: Release, { service, state, container }: Finding): string | undefined {
  if (manifest.no_heal.includes(service)) return "it is listed under no_heal";
  if (state === "frozen") return "someone paused it";
  if (state === "failing") return "a restart would not help";
  if (state === "crashing") return "the engine is restarting it";
  // Its data may be somewhere else by now, or in a newer format.
  if (state === "other" && (services[service]?.writes_data || (container && hasData(container))))
    return "it has writable data, so only a publish or an apply replaces it";
  // A database that fails its check may be in the middle of a recovery.
  if ((state === "unhealthy" || state === "hook-due") && services[service]?.writes_data)
    return "it runs and has writable data";
  return undefined;
}
