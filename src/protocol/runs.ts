// What a stack does by the clock: its schedules, its backup, and the proof of that. Times are by the node's clock.
import { z } from "zod";
import type { EventKind } from "./events.ts";
import { runTitle } from "./run-text.ts";

export { isOverdue, runTitle } from "./run-text.ts";

export const RUN_KINDS = ["schedule", "backup", "proof"] as const;
export type RunKind = (typeof RUN_KINDS)[number];

const time = z.number().int().nonnegative().max(8.64e15);

export const endedRunSchema = z.object({
  started_at: time,
  ended_at: time,
  ok: z.boolean(),
  /** null for a backup, a proof, and a run that never started or whose container was lost. */
  exit_code: z.number().nullable(),
  detail: z.string().max(2000),
  /** It was on the node that the stack has moved from, which has told of it. */
  elsewhere: z.boolean().optional(),
});
export type EndedRun = z.infer<typeof endedRunSchema>;

/** Nothing in it changes with time alone. */
export const runStatusSchema = z.object({
  kind: z.enum(RUN_KINDS),
  /** For a backup or a proof, its kind. */
  name: z.string().regex(/^[\w.-]{1,63}$/),
  /** It runs on one node of the stack only. */
  one: z.boolean().optional(),
  /** null while this node is not to run it. */
  next_at: time.nullable(),
  running_since: time.optional(),
  last: endedRunSchema.optional(),
  /** The last that failed, so that the hub hears of it even if a later one has worked. */
  failed: endedRunSchema.optional(),
  /** When the last good one began. */
  good_at: time.optional(),
  /** When a backup or a proof counts as overdue, unless a good one comes first. */
  overdue_at: time.optional(),
});
export type RunStatus = z.infer<typeof runStatusSchema>;

export const runsSchema = z.array(runStatusSchema).max(60);

const DAY_MS = 86_400_000;

/** The schedule that an event is about, which tells its trouble from another's. */
export function scheduleIn({ kind, detail }: { kind: string; detail: string }): string | undefined {
  return kind.startsWith("schedule.") ? /^The schedule (\S+) /.exec(detail)?.[1] : undefined;
}

export function endingOf(run: RunStatus, { ok, detail }: EndedRun): { kind: EventKind; detail: string } {
  const kind = `${run.kind}.${ok ? "succeeded" : "failed"}` as const;
  return { kind, detail: `${runTitle(run)} ${ok ? "succeeded" : "failed"}. ${detail}`.trim() };
}

/** One that keeps failing is news once a day. */
export function likenessOf({ started_at }: EndedRun): string {
  return String(Math.floor(started_at / DAY_MS));
}

/** What has happened between two statuses. A schedule may run each minute, so only its recovery is an event. */
export function* runEvents(
  before: readonly RunStatus[] = [],
  now: readonly RunStatus[] = [],
): Generator<{ kind: EventKind; detail: string }> {
  for (const run of now) {
    const old = before.find(({ kind, name }) => kind === run.kind && name === run.name);
    const { last, failed } = run;
    const wasFailing = old?.last?.ok === false;
    const hasFailed = failed !== undefined && !failed.elsewhere && failed.started_at !== old?.failed?.started_at;
    if (hasFailed && !(wasFailing && old.failed && likenessOf(old.failed) === likenessOf(failed)))
      yield endingOf(run, failed);
    const isNew = last?.ok && !last.elsewhere && last.started_at !== old?.last?.started_at;
    if (isNew && (run.kind !== "schedule" || wasFailing || hasFailed)) yield endingOf(run, last);
  }
}

export function overdueDetail(run: RunStatus): string {
  const since =
    run.good_at === undefined ? "There has been no good one" : `The last good one is of ${utc(run.good_at)}`;
  return `${runTitle(run)} is overdue. ${since}.`;
}

export function utc(ms: number): string {
  return `${new Date(ms).toISOString().slice(0, 16).replace("T", " ")} UTC`;
}
