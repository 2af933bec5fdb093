import { z } from "zod";
import { directiveSchema, idSchema, shaSchema, stackNameSchema } from "../checkin.ts";
import { anchorSchema, bootIdSchema, receiptSchema, runtimeIdSchema } from "./log.ts";

// What a member of a lockstep rollout and the hub say to each other.

/** `attest`: the roster is complete, and each member shows by certifying again that it is still there. */
const STAGES = ["install", "attest", "switch"] as const;
export type Stage = (typeof STAGES)[number];

/** A node's part in an operation. It is in the check-in reply's `lockstep`, where an older agent cannot act on it. */
export const seatSchema = z.object({
  operation: idSchema,
  stack: stackNameSchema,
  sha: shaSchema,
  plan_revision: z.number(),
  round: z.number(),
  stage: z.enum(STAGES),
  /** The boot of this node that the round's roster has. */
  boot_id: bootIdSchema,
  /** The runtime whose receipt the round has for this node. */
  runtime_id: runtimeIdSchema.nullable(),
  /** What to install; null for a witness. */
  directive: directiveSchema.nullable(),
});
export type Seat = z.infer<typeof seatSchema>;

/** `start_s` is how long the release's jobs and health checks may take. It is no part of the receipt. */
export const confirmationSchema = receiptSchema.extend({
  start_s: z
    .number()
    .nonnegative()
    .max(30 * 86_400)
    .optional(),
});

export const lossSchema = z.object({ runtime_id: runtimeIdSchema });

export const certifiedSchema = anchorSchema.extend({ receipt: receiptSchema });
export const nodeReceiptsSchema = z.object({ receipts: z.array(certifiedSchema), operations: z.array(z.string()) });
/** A node's receipts, and the operations of which the hub still has the record. */
export type NodeReceipts = z.infer<typeof nodeReceiptsSchema>;
