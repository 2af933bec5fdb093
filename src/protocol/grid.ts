import { z } from "zod";
import { nodeSchema, nodeStackSchema, STACK_STATES, scopeQuerySchema, stackSummarySchema } from "./fleet.ts";
import { rolloutSummarySchema } from "./rollouts/operator.ts";
import { attemptSchema, HEALTHS } from "./status.ts";

// One page of the fleet as a grid of nodes by stacks. Its size does not grow with the fleet's.

export const gridQuerySchema = scopeQuerySchema.extend({
  /** Nodes that have a stack in this state, or that are themselves `offline` or `new`. `trouble` is any that needs a look. */
  state: z.enum([...STACK_STATES, "offline", "new", "trouble"]).optional(),
  /** Words that must each be part of a node's name or labels. `key=value` is a whole label, unless it ends in `*`. */
  q: z.string().max(200).default(""),
  /** How many stacks to sum up. */
  summaries: z.coerce.number().int().min(0).max(100_000).optional(),
  page: z.coerce.number().int().min(1).default(1),
});
export type GridQuery = z.output<typeof gridQuerySchema>;

const counts = z.record(z.string(), z.number());

const cellSchema = nodeStackSchema.pick({ state: true, code: true, running_sha: true }).extend({
  /** Of what runs, and of the attempt at the node's present spec. */
  health: z.enum(HEALTHS).nullable(),
  attempt: attemptSchema.shape.state.nullable(),
  trouble: z.boolean(),
});
export type GridCell = z.output<typeof cellSchema>;

export const gridSchema = z.object({
  now: z.number(),
  /** What is wrong with the hub itself. */
  warnings: z.array(z.string()),
  /** What the filters may name. */
  envs: z.array(z.string()),
  stacks: z.array(z.string()),
  /** Under no filter. */
  node_count: z.number(),
  /** By state, under every filter but `state`. A stack on an offline node is `unknown`, unless its deploy is what failed or waits. */
  node_counts: counts,
  stack_counts: counts,
  trouble: z.object({ nodes: z.number(), stacks: z.number() }),
  /** Those that halted and have had no change after them, then those under way. */
  rollouts: z.array(rolloutSummarySchema),
  /** The first stacks, the most troubling first. */
  summaries: z.array(stackSummarySchema),
  summaries_matching: z.number(),
  matching: z.number(),
  page: z.number(),
  pages: z.number(),
  columns: z.array(z.string()),
  columns_left_out: z.number(),
  /** The most troubling first. */
  rows: z.array(
    nodeSchema.pick({ node_id: true, env_id: true, labels: true, state: true, seen_at: true }).extend({
      /** One for each column. */
      cells: z.array(cellSchema.nullable()),
    }),
  ),
});
export type Grid = z.output<typeof gridSchema>;
