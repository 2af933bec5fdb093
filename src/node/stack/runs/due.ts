// What a stack has to do by the clock, and whether any of it is due. It is pure, and needs no cron library.

import type { Manifest } from "../../../bundle/manifest.ts";
import { NEVER } from "../../../bundle/runs.ts";
import { CLOCK_SLACK_MS } from "../../../platform/clock.ts";
import type { Container } from "../../../platform/engine/engine.ts";
import type { RunKind, RunStatus } from "../../../protocol/runs.ts";
import type { Node } from "../node.ts";
import type { Observed } from "../observe.ts";
import type { Spec } from "../spec.ts";
import { appliedRelease, type Journal } from "../state/journal.ts";
import { BACKUP, lastGoodAt, PROOF, type Running, type RunRecord, type RunRecords } from "../state/runs.ts";

/** On a schedule's containers. Its value is the schedule's name. */
export const SCHEDULE_LABEL = "dev.tugd.schedule";
/** A timer goes by the clock that only rises, so the other one is looked at again this often. */
const LONGEST_WAIT_MS = 600_000;

export interface Duty {
  readonly key: string;
  readonly kind: RunKind;
  readonly cron: string;
  readonly timezone: string;
  readonly timeoutMs: number;
  readonly one?: boolean;
  /** Changes whenever its times do. It is `NEVER` while this node is not to run it. */
  readonly times: string;
  /** Another node had it until then. */
  readonly since?: number | undefined;
}

export interface Moment {
  readonly now: number;
  readonly boot: string;
  readonly elapsedMs: number;
}

/** Present on the node that runs what only one may. */
export type Lead = { readonly since?: number } | undefined;

export function leadOf({ lead, several_nodes }: Spec, { current }: Journal): Lead {
  return lead ?? (current?.origin === "local" && !several_nodes ? {} : undefined);
}

export function dutiesOf(manifest: Pick<Manifest, "schedules" | "backup"> | undefined, lead: Lead): Duty[] {
  const { schedules = {}, backup } = manifest ?? {};
  const timesOf = (cron: string, timezone: string): string => (cron === NEVER ? NEVER : `${cron} ${timezone}`);
  const duties = Object.entries(schedules).map(([key, { cron, timezone, nodes, timeout_s }]): Duty => {
    const one = nodes === "one";
    const times = timesOf(one && !lead ? NEVER : cron, timezone);
    const since = one ? lead?.since : undefined;
    return { key, kind: "schedule", cron, timezone, timeoutMs: timeout_s * 1000, one, times, since };
  });
  if (!backup) return duties;
  const { timezone, timeout_s } = backup;
  const duty = (key: string, kind: RunKind, cron: string): Duty => {
    return { key, kind, cron, timezone, timeoutMs: timeout_s * 1000, times: timesOf(cron, timezone) };
  };
  return [...duties, duty(BACKUP, "backup", backup.cron), duty(PROOF, "proof", backup.verify)];
}

export function recordOf(runs: RunRecords | undefined, key: string): RunRecord | undefined {
  return runs && Object.hasOwn(runs, key) ? runs[key] : undefined;
}

/** Its times have changed, or the clock has been set back since they were worked out. */
export function needsPlanning({ times }: Duty, record: RunRecord | undefined, now: number): boolean {
  return record?.times !== times || record.planned_at > now + CLOCK_SLACK_MS;
}

export function dueAt({ next_at, retry, running }: RunRecord): number | undefined {
  return running || next_at === null ? undefined : Math.min(next_at, retry?.at ?? next_at);
}

/** A clock that jumps neither ends a run early nor prolongs it. */
export function timeLeftMs({ started_at, began, timeout_ms }: Running, { now, boot, elapsedMs }: Moment): number {
  return timeout_ms - (began.boot === boot ? elapsedMs - began.elapsed_ms : Math.abs(now - started_at));
}

/** A run waits for a deploy, and for whoever has stopped the database. It is made up afterwards. */
export function mayStart(journal: Journal, { health, paused }: Pick<Observed, "health" | "paused">): boolean {
  const isKnown = health !== undefined && health.health !== "unknown" && (health.stopped ?? []).length === 0;
  return isKnown && !paused && !journal.intent && !journal.restoring && appliedRelease(journal) !== null;
}

export function isLeftOver({ id, labels }: Container, runs: RunRecords | undefined): boolean {
  const name = labels[SCHEDULE_LABEL];
  return name !== undefined && recordOf(runs, name)?.running?.container !== id;
}

export function momentOn({ clock, bootId }: Pick<Node, "clock" | "bootId">): Moment {
  return { now: clock.now(), boot: bootId, elapsedMs: clock.elapsed() };
}

function momentOf({ moment }: Observed, now: number): Moment {
  return moment ?? { now, boot: "", elapsedMs: 0 };
}

/** Whether the plan needs its step for runs. */
export function hasRunWork(spec: Spec, journal: Journal, observed: Observed, now: number): boolean {
  const { release, containers } = observed;
  const { runs, current } = journal;
  if (!runs && !release?.manifest.schedules && !release?.manifest.backup) return false;
  // A release that cannot be read says nothing of what it wants.
  if (!containers || !current || !release) return false;
  const duties = dutiesOf(release.manifest, leadOf(spec, journal));
  const wantsLook = ([key, { running }]: [string, RunRecord]): boolean => {
    if (!running) return !duties.some((duty) => duty.key === key);
    if (running.container === undefined) return false;
    const state = containers.find(({ id }) => id === running.container)?.state;
    return (state !== "running" && state !== "paused") || timeLeftMs(running, momentOf(observed, now)) <= 0;
  };
  const isDue = (duty: Duty): boolean => {
    const record = recordOf(runs, duty.key);
    if (!record || needsPlanning(duty, record, now)) return true;
    return (dueAt(record) ?? Number.POSITIVE_INFINITY) <= now && mayStart(journal, observed);
  };
  return (
    Object.entries(runs ?? {}).some(wantsLook) || duties.some(isDue) || containers.some((one) => isLeftOver(one, runs))
  );
}

/** When time alone next brings such work. */
export function runWaitMs({ runs, current }: Journal, observed: Observed, now: number): number | undefined {
  if (!runs || !current) return undefined;
  const waits = Object.values(runs).map((record) =>
    record.running?.container ? timeLeftMs(record.running, momentOf(observed, now)) : (dueAt(record) ?? 0) - now,
  );
  const ahead = waits.filter((ms) => ms > 0);
  return ahead.length > 0 ? Math.min(LONGEST_WAIT_MS, ...ahead) : undefined;
}

/** The runs of the release that is current, with the output of each one's last. */
export function runStatuses(journal: Journal, { release }: Observed): (RunStatus & { output?: string | undefined })[] {
  return dutiesOf(journal.released ? undefined : release?.manifest, undefined).map(({ key, kind, one }) => {
    const record = recordOf(journal.runs, key);
    const { next_at = null, running, last, failed, overdue_at } = record ?? {};
    const good_at = lastGoodAt(record);
    const { output, ...ended } = last ?? {};
    return {
      ...{ kind, name: kind === "schedule" ? key : kind, one: one || undefined, next_at, failed, good_at, output },
      running_since: running?.started_at,
      last: last && (ended as RunStatus["last"]),
      // One that is under way has until its deadline.
      overdue_at: overdue_at && Math.max(overdue_at, running ? running.started_at + running.timeout_ms : 0),
    };
  });
}

/** A backup or a proof has begun. It is carried out beside the loop, since it can take hours. */
export function hasBegunBackup({ runs }: Journal): boolean {
  return [BACKUP, PROOF].some((key) => recordOf(runs, key)?.running);
}
