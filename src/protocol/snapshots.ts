// What a node tells of a stack's snapshots, and how a hub is asked to restore them.
import { z } from "zod";
import { Failure } from "../core/failure.ts";
import { formatBytes } from "../core/text.ts";
import { idSchema, shaSchema } from "./checkin.ts";
import { conditions } from "./operator.ts";

export const snapshotIdSchema = z.string().regex(/^\w[\w-]{0,63}$/, "a snapshot's id is like 20260131-093000");

export const listedSnapshotSchema = z.object({
  id: snapshotIdSchema,
  /** `deploy`, `manual`, or `replaced` for what a restore took away. */
  kind: z.string(),
  taken_at: z.number(),
  /** By the node's clock. */
  age_ms: z.number(),
  /** The release that it goes with. `null` if none ran. */
  sha: z.string().nullable(),
  release_id: z.string().nullable(),
  /** The release that it was taken before. */
  before_sha: z.string().nullable(),
  /** That release failed, so it is not pruned until a later one has lasted. */
  pinned: z.boolean(),
  bytes: z.number(),
  frozen_ms: z.number(),
  left_out: z.array(z.string()),
});
export type ListedSnapshot = z.infer<typeof listedSnapshotSchema>;

export const snapshotListSchema = z.object({
  /** Oldest first. */
  snapshots: z.array(listedSnapshotSchema),
  running_sha: z.string().nullable(),
  /** The one that `rollback --with-data` means. */
  to_undo: snapshotIdSchema.nullable(),
});
export type SnapshotList = z.infer<typeof snapshotListSchema>;

const obstacleSchema = z.object({ fact: z.string(), remedy: z.string().optional() });
type Obstacle = z.infer<typeof obstacleSchema>;

/** How a snapshot would go. It has neither `bytes` nor `obstacle` if there is no data yet. */
export const snapshotOutlookSchema = z.object({
  bytes: z.number().optional(),
  obstacle: obstacleSchema.optional(),
  left_out: z.array(z.string()),
});
export type SnapshotOutlook = z.infer<typeof snapshotOutlookSchema>;

export const restoreSnapshotsSchema = z.object({
  /** Each as its node has listed it. */
  snapshots: z
    .array(
      z.object({
        node_id: idSchema,
        id: snapshotIdSchema,
        sha: shaSchema.nullable(),
        release_id: z.string().max(128).nullable(),
      }),
    )
    .min(1)
    .max(10_000),
  /** Nodes that join later get that release too. */
  whole_stack: z.boolean().default(false),
  ...conditions,
});
export type RestoreSnapshots = z.output<typeof restoreSnapshotsSchema>;

export function leftOutNote(leftOut: readonly string[]): string {
  return leftOut.length > 0 ? ` It leaves out ${leftOut.join(", ")}.` : "";
}

export function noSnapshotNote({ fact, remedy }: Obstacle): string {
  return `There is no snapshot from before this release. ${fact} ${remedy ?? ""}`.trim();
}

export function snapshotRefusal({ fact, remedy }: Obstacle): Failure {
  return new Failure("SNAPSHOT_FAILED", `tugd.yaml requires a snapshot, and there can be none. ${fact}`, { remedy });
}

/** What a dry run says. It throws what the deploy would be refused with. */
export function outlookNotes({ bytes, obstacle, left_out }: SnapshotOutlook, isRequired: boolean): string[] {
  if (obstacle && isRequired) throw snapshotRefusal(obstacle);
  if (obstacle) return [noSnapshotNote(obstacle)];
  return bytes === undefined ? [] : [`A snapshot of ${formatBytes(bytes)} is taken first.${leftOutNote(left_out)}`];
}
