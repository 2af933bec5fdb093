// The part of a stack's journal that says which of its timed runs have been, and which is next.
import { z } from "zod";
import { endedRunSchema } from "../../../protocol/runs.ts";

/** Keys beside the schedules' names, none of which has a colon. */
export const BACKUP = ":backup";
export const PROOF = ":proof";

const runningSchema = z.object({
  id: z.string(),
  started_at: z.number(),
  /** By the clock that only rises, which holds within that boot. */
  began: z.object({ boot: z.string(), elapsed_ms: z.number() }),
  timeout_ms: z.number(),
  /** A schedule's. It is recorded before it starts, so that no crash has it run twice. */
  container: z.string().optional(),
  /** The backup that a proof is to take, if not the latest. */
  backup: z.string().optional(),
  /** A person asked for it. */
  by_hand: z.boolean().optional(),
});
export type Running = z.infer<typeof runningSchema>;

export const runRecordSchema = z.object({
  /** The `Duty.times` that the next three were worked out from. */
  times: z.string(),
  planned_at: z.number(),
  next_at: z.number().nullable(),
  overdue_at: z.number().optional(),
  /** Spans of time in which no run is owed. They outlast a clock that is set back, and the most recent is last. */
  spent: z.array(z.tuple([z.number(), z.number()])),
  /** A backup that failed is tried again before its next time. */
  retry: z.object({ at: z.number().nullable(), count: z.number() }).optional(),
  running: runningSchema.optional(),
  last: endedRunSchema.extend({ output: z.string() }).optional(),
  failed: endedRunSchema.optional(),
  good_at: z.number().optional(),
  /** When the backup was taken that the data was restored from. It is the last good one until this node takes its own. */
  restored_of: z.number().optional(),
  /** Stands for the repository that the last good backup went to. */
  repository: z.string().optional(),
});
export type RunRecord = z.infer<typeof runRecordSchema>;
export type RunRecords = Readonly<Record<string, RunRecord>>;

/** The record is new on a node that has never run the stack, and its times are then worked out as for any other. */
export function afterRestore(runs: RunRecords = {}, takenAt: number): RunRecords {
  const record = runs[BACKUP] ?? { times: "", planned_at: 0, next_at: null, spent: [] };
  return { ...runs, [BACKUP]: { ...record, restored_of: takenAt } };
}

export function lastGoodAt(record: RunRecord | undefined): number | undefined {
  return record?.good_at ?? record?.restored_of;
}

/** As a move's new node takes them over. A folder for backups is each node's own, so the repository is not kept. */
export function handedOver(runs: RunRecords = {}): RunRecords {
  const there = <Run>(run: Run | undefined) => run && { ...run, elsewhere: true };
  return Object.fromEntries(
    Object.entries(runs).map(([key, { running, repository, ...record }]) => [
      key,
      {
        ...record,
        last: there(record.last),
        failed: there(record.failed),
        // The move has cut this one short.
        retry: key === BACKUP && running && !running.by_hand ? { at: running.started_at, count: 0 } : record.retry,
      },
    ]),
  );
}
