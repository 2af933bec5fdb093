import { z } from "zod";
import { idSchema } from "../checkin.ts";
import { commitSchema } from "../commit.ts";
import { certifiedSchema } from "./member.ts";

// What an operator asks about rollouts, and is told.

const seconds = z.number().max(30 * 86_400);

export const wavesRequestSchema = z.strictObject({
  /** Such as `1,25%,100%`. */
  sizes: z.string().max(500),
  bake_s: seconds.nonnegative().default(0),
  max_failures: z.number().int().nonnegative().default(0),
});
export type WavesRequest = z.output<typeof wavesRequestSchema>;

export const lockstepRequestSchema = z.strictObject({
  witnesses: z.array(idSchema).default([]),
  /** From the commit until clearance. */
  deadline_s: seconds.positive().optional(),
  /** From clearance until every member is healthy. */
  switch_deadline_s: seconds.positive().optional(),
});
export type LockstepRequest = z.output<typeof lockstepRequestSchema>;

/** `halted` by a failure; `aborted` by an operator, or before any node could change. */
export const ROLLOUT_OUTCOMES = ["completed", "halted", "aborted"] as const;
export type RolloutOutcome = (typeof ROLLOUT_OUTCOMES)[number];

export const rolloutSummarySchema = z.object({
  id: z.string(),
  env_id: z.string(),
  stack: z.string(),
  kind: z.enum(["waves", "lockstep"]),
  /** null for a refresh: each node keeps its own. */
  sha: z.string().nullable(),
  commit: commitSchema.optional(),
  /** Only for an upgrade of the agents: the version of tugd. Its `stack` is then `the agent`. */
  version: z.string().optional(),
  state: z.enum(["running", "committed", "activating", "active", "paused", "reverting", ...ROLLOUT_OUTCOMES]),
  /** What it waits for, or why it ended. */
  detail: z.string(),
  actor: z.string(),
  created_at: z.string(),
  deadline_at: z.string().nullable(),
  paused_at: z.string().optional(),
  ended_at: z.string().nullable(),
});
export type RolloutSummary = z.infer<typeof rolloutSummarySchema>;
export const rolloutListSchema = z.object({ rollouts: z.array(rolloutSummarySchema) });

const nodeSchema = z.object({
  node_id: z.string(),
  /** Counted from 1; null in lockstep. */
  wave: z.number().nullable(),
  witness: z.boolean(),
  state: z.enum(["queued", "waiting", "certified", "healthy", "failed", "returning", "returned", "unchanged"]),
  detail: z.string(),
  online: z.boolean(),
  /** What it goes back to; null if it ran nothing, or its wave has not begun. */
  prior_sha: z.string().nullable(),
  /** Only in an upgrade, where `prior_sha` is a version too: the one that it has last checked in with. */
  version: z.string().nullable().optional(),
});
export type RolloutNode = z.infer<typeof nodeSchema>;

const roundSchema = z.object({
  round: z.number(),
  term: z.number(),
  cause: z.string(),
  roster: z.array(z.object({ node: z.string(), boot_id: z.string(), witness: z.boolean() })),
  receipts: z.array(certifiedSchema),
  faults: z.array(z.object({ node: z.string(), cause: z.string() })),
  /** The sequence of its clearance. */
  clearance: z.number().nullable(),
});
export type RoundStatus = z.infer<typeof roundSchema>;

export const rolloutStatusSchema = rolloutSummarySchema.extend({
  waves: z.object({ begun: z.number(), count: z.number(), baked_at: z.string().nullable() }).nullable(),
  /** Empty in waves, and when the record is damaged. */
  rounds: z.array(roundSchema),
  nodes: z.array(nodeSchema),
  /** Send it back as `after`, with `wait_s`, to be answered once something has changed. */
  cursor: z.string(),
});
export type RolloutStatus = z.infer<typeof rolloutStatusSchema>;

export const steerSchema = z.strictObject({
  /** Gives the state that it would have, with its nodes as they are, or the refusal, and changes nothing. */
  dry_run: z.boolean().optional(),
  /** The pause that the caller saw. The request is refused if the rollout has been paused anew. */
  if_paused_at: z.string().max(64).optional(),
});

export const auditSchema = z.object({
  id: z.string(),
  ok: z.boolean(),
  problem: z.string().nullable(),
  /** Those that passed. */
  appends: z.array(z.object({ sequence: z.number(), digest: z.string(), kind: z.string(), detail: z.string() })),
});
export type Audit = z.infer<typeof auditSchema>;
