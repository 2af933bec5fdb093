import { z } from "zod";
import { idSchema, shaSchema, stackNameSchema } from "../checkin.ts";

// The authority's record of a lockstep operation: a chain of appends, each naming the one before it.

export const INSTALLATION_PROTOCOL_VERSION = 5;

const NIL_UUID = "00000000-0000-0000-0000-000000000000";
export const runtimeIdSchema = z.guid().refine((id) => id !== NIL_UUID, "a runtime id must not be the nil UUID");
export const bootIdSchema = z.string().min(1).max(256);
const count = z.number().int().nonnegative();

/** Proof that one runtime, in one boot of one node, holds a topology's release ready. */
export const receiptSchema = z.object({
  operation: idSchema,
  round: count,
  node: idSchema,
  boot_id: bootIdSchema,
  runtime_id: runtimeIdSchema,
  sha: shaSchema,
  plan_revision: count,
  protocol_version: count,
});
export type Receipt = z.infer<typeof receiptSchema>;

/** Names one append exactly. */
export const anchorSchema = z.object({ sequence: count, digest: z.string() });
export type Anchor = z.infer<typeof anchorSchema>;

const memberSchema = z.object({ node: idSchema, boot_id: bootIdSchema, witness: z.boolean() });
export type Member = z.infer<typeof memberSchema>;

const topologySchema = z.object({
  env_id: idSchema,
  stack: stackNameSchema,
  sha: shaSchema,
  plan_revision: count,
  /** A digest of what the plan says about this stack alone; null when it is not placed. */
  placement: z.string().nullable(),
  roster: z.array(memberSchema),
});
export type Topology = z.infer<typeof topologySchema>;

/** Built when first used: every tick loads this file, and few read a log. */
export const entrySchema = z.lazy(() =>
  z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("commit"), operation: idSchema, topology: topologySchema }),
    z.object({
      kind: z.literal("round"),
      round: count,
      term: count,
      cause: z.enum(["commit", "leader", "recovery"]),
      roster: z.array(memberSchema),
      plan_revision: count,
      commit: anchorSchema,
    }),
    z.object({ kind: z.literal("receipt"), term: count, round: anchorSchema, receipt: receiptSchema }),
    z.object({ kind: z.literal("clearance"), term: count, round: anchorSchema, receipts: z.array(anchorSchema) }),
    z.object({
      kind: z.literal("fault"),
      round: anchorSchema,
      node: idSchema,
      cause: z.enum(["reboot", "release_lost"]),
    }),
    z.object({ kind: z.literal("end"), completed: z.boolean(), reason: z.string() }),
  ]),
);
export type Entry = z.infer<typeof entrySchema>;
export type EntryOf<Kind extends Entry["kind"]> = Extract<Entry, { kind: Kind }>;

/** An append as it is stored: `entry` is canonical JSON, and `digest` covers it and everything before it. */
export interface Append extends Anchor {
  readonly entry: string;
}
