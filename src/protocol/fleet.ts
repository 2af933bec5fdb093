import { z } from "zod";
import { checkinSchema, containerSchema, idSchema, reportSchema, stackNameSchema } from "./checkin.ts";
import { commitSchema } from "./commit.ts";
import { EVENT_LEVELS } from "./events.ts";
import { CHANGE_KINDS, ROLES } from "./operator.ts";
import { ROLLOUT_OUTCOMES, rolloutSummarySchema } from "./rollouts/operator.ts";
import { runStatusSchema } from "./runs.ts";
import { attemptSchema, HEALTHS, STATES } from "./status.ts";

// What the hub shows an operator. Times are milliseconds since the epoch; `now` is the hub's, for working out ages.

const pairs = z.record(z.string(), z.string());

export const scopeQuerySchema = z.strictObject({ env: idSchema.optional(), stack: stackNameSchema.optional() });
const waitSeconds = z.coerce.number().nonnegative().default(0);

export const envSchema = z.object({ env_id: z.string(), production: z.boolean(), nodes: z.number() });
export const envListSchema = z.object({ envs: z.array(envSchema) });

export const nodeSchema = z.object({
  node_id: z.string(),
  env_id: z.string(),
  labels: pairs,
  /** `new` has not checked in yet. */
  state: z.enum(["offline", "new", "online", "revoked"]),
  seen_at: z.number().nullable(),
  agent_version: z.string().nullable(),
  /** That version is older than the hub's. */
  behind: z.boolean().default(false),
  host: checkinSchema.shape.host,
});
export type NodeView = z.output<typeof nodeSchema>;
export const nodeListSchema = z.object({
  now: z.number(),
  hub_version: z.string().optional(),
  nodes: z.array(nodeSchema),
});

export const addedNodeSchema = z.object({
  node_id: z.string(),
  env_id: z.string(),
  join: z.string(),
  /** The line to paste on the new host. */
  install: z.string(),
  /** Only from a dry run, whose `join` and `install` are empty: the stacks that the node would get. */
  stacks: z.array(z.string()).optional(),
});

/** The hub's `state` has fewer words than a node's. `running` and `attempt` tell the rest. */
const stackStateSchema = z.enum(STATES).exclude(["damaged", "unhealthy", "deploying", "starting", "held"]);
export const STACK_STATES = stackStateSchema.options;
export type StackState = z.output<typeof stackStateSchema>;

const runningViewSchema = z.object({
  sha: z.string(),
  /** `unknown` while the node is offline or revoked. */
  health: z.enum(HEALTHS),
  code: z.string().nullable(),
  detail: z.string(),
  since: z.number().nullable(),
});

/** The last attempt. While the node has not begun with its spec, that is of an earlier generation. */
const attemptViewSchema = attemptSchema.extend({
  step: z.string().nullable(),
  code: z.string().nullable(),
  at: z.number(),
  /** The last lines of the container or job that failed. */
  cause: z.string().nullable(),
});

/** One stack on one node. `state`, `code` and `detail` sum up `running` and `attempt`. */
export const nodeStackSchema = z.object({
  node_id: z.string(),
  env_id: z.string(),
  stack: z.string(),
  state: stackStateSchema,
  online: z.boolean(),
  /** Its node is, so it runs on unmanaged. */
  revoked: z.boolean().default(false),
  seen_at: z.number().nullable(),
  /** These three are null for a stack that the hub did not assign. */
  action: z.enum(["apply", "down"]).nullable(),
  desired_sha: z.string().nullable(),
  generation: z.number().nullable(),
  running_sha: z.string().nullable(),
  /** The commit of what runs. Only the views of the fleet and of a node have it. */
  commit: commitSchema.optional(),
  running: runningViewSchema.nullable().default(null),
  attempt: attemptViewSchema.nullable().default(null),
  since: z.number().nullable(),
  code: z.string().nullable(),
  detail: z.string(),
  secrets_pending: z.array(z.string()),
  /** Its schedules, its backup and the proof of that. */
  runs: z.array(runStatusSchema).optional(),
  frozen: z.boolean(),
});
export type NodeStackView = z.output<typeof nodeStackSchema>;

/** How a stack differs from the last fleet.yaml that was synced; with no stack, the rest of its environment. */
export const driftSchema = z.object({ env_id: z.string(), stack: z.string().nullable(), detail: z.string() });
export type Drift = z.output<typeof driftSchema>;

export const fleetSchema = z.object({
  now: z.number(),
  nodes: z.array(nodeSchema),
  stacks: z.array(nodeStackSchema),
  drift: z.array(driftSchema).default([]),
  /** What is wrong with the hub itself. */
  warnings: z.array(z.string()).default([]),
});
export type Fleet = z.output<typeof fleetSchema>;

export const stackSummarySchema = z.object({
  env_id: z.string(),
  stack: z.string(),
  /** False for one that was only ever started on its nodes. */
  published: z.boolean(),
  frozen: z.boolean(),
  /** The one that is under way. */
  rollout_id: z.string().nullable(),
  /** How many nodes have it in each state, the most troubling first. Also `offline` and `unmanaged`. */
  states: z.record(z.string(), z.number()),
  /** The most troubling of them; null with no nodes. */
  state: stackStateSchema.nullable(),
  /** On some node, or because its rollout has halted. */
  trouble: z.boolean(),
  /** The one that is under way, or that halted and has had no change after it. */
  rollout: rolloutSummarySchema.pick({ id: true, state: true, detail: true }).nullable(),
  /** What most nodes run comes first, and `commit` is its. */
  running_shas: z.array(z.string()),
  commit: commitSchema.optional(),
  /** What its first few nodes wait for or fail at. `nodes` counts those that say the same as `node_id`. */
  notes: z.array(z.object({ node_id: z.string(), nodes: z.number(), text: z.string() })),
  /** Of the node whose last good backup is the oldest; null if the stack has no backups. */
  backup: z.object({ good_at: z.number().nullable() }).nullable(),
});
export type StackSummary = z.output<typeof stackSummarySchema>;
export const stackListSchema = z.object({ stacks: z.array(stackSummarySchema) });

export const nodeDetailQuerySchema = z.strictObject({
  /** Only this stack's reports. */
  stack: stackNameSchema.optional(),
  /** Only the report with this id. */
  report: z.coerce.number().int().nonnegative().optional(),
  /** Leaves `log_tail` empty, except where it explains a failure. */
  logs: z.literal("failures").optional(),
});

export const nodeDetailSchema = z.object({
  now: z.number(),
  node: nodeSchema,
  stacks: z.array(nodeStackSchema.extend({ containers: z.array(containerSchema).nullable() })),
  /** The newest first. */
  reports: z.array(reportSchema.extend({ id: z.number().optional(), at: z.number() })),
});
export type NodeDetail = z.output<typeof nodeDetailSchema>;

export const progressQuerySchema = z.strictObject({ cursor: z.string().optional(), wait_s: waitSeconds });
export const progressSchema = z.object({ cursor: z.string(), nodes: z.array(nodeStackSchema) });

export const historySchema = z.object({
  now: z.number(),
  /** The newest first. */
  changes: z.array(
    z.object({
      generation: z.number(),
      kind: z.enum(CHANGE_KINDS),
      sha: z.string().nullable(),
      commit: commitSchema.optional(),
      actor: z.string(),
      at: z.number(),
      /** The rollout that carried it out, and how that ended. */
      rollout_id: z.string().nullable().default(null),
      outcome: z.enum(ROLLOUT_OUTCOMES).nullable().default(null),
      node_count: z.number(),
      succeeded: z.number(),
      failed: z.number(),
      /** How far the nodes are that a stopped rollout has sent back. */
      back: z.object({ node_count: z.number(), succeeded: z.number(), failed: z.number() }).optional(),
      /** The first few. */
      failures: z.array(z.object({ node_id: z.string(), code: z.string().nullable(), detail: z.string() })),
    }),
  ),
});
export type History = z.output<typeof historySchema>;

export const varListSchema = z.object({
  vars: z.array(
    z.object({
      name: z.string(),
      value: z.string(),
      stack: z.string().nullable(),
      node_id: z.string().nullable(),
      /** A rollback left it, to keep a wider value from this stack. With `unset`, the var has no value there. */
      rolled_back: z.boolean().optional(),
      unset: z.boolean().optional(),
    }),
  ),
});
export type VarList = z.output<typeof varListSchema>;

/** The stacks that get a new release because of the change. */
export const varsSetSchema = z.object({
  stacks: z.array(
    z.object({
      stack: z.string(),
      generation: z.number(),
      node_count: z.number(),
      rollout_id: z.string().nullable().default(null),
      nodes: z.array(z.object({ node_id: z.string(), sha: z.string().nullable() })).default([]),
    }),
  ),
  warnings: z.array(z.string()),
});
export type VarsSet = z.output<typeof varsSetSchema>;

export const eventsQuerySchema = scopeQuerySchema.extend({
  node: idSchema.optional(),
  /** A token's or a person's name, `node:<id>`, or `hub`. */
  actor: z
    .string()
    .regex(/^[\p{L}\p{M}\p{N}_.:@+'~-]{1,300}$/u, "give a token's or a person's name, node:NODE or hub")
    .optional(),
  /** Leaves out what nodes and the hub did. */
  operators: z.literal("true").optional(),
  /** With commas between them. */
  kinds: z.string().max(500).optional(),
  /** This level and worse. */
  level: z.enum(EVENT_LEVELS).optional(),
  /** Lists like events of many nodes one by one, as `node` and `after` do too. */
  all: z.literal("true").optional(),
  /** The events that were logged after this id. Without it, the latest. */
  after: z.coerce.number().int().nonnegative().optional(),
  /** The latest of those that were logged before this id. */
  before: z.coerce.number().int().nonnegative().max(Number.MAX_SAFE_INTEGER).optional(),
  limit: z.coerce.number().int().min(1).max(1000).default(50),
  wait_s: waitSeconds,
});
export type EventsQuery = z.output<typeof eventsQuerySchema>;

export const eventSchema = z.object({
  id: z.number(),
  at: z.number(),
  actor: z.string(),
  kind: z.string(),
  level: z.enum(EVENT_LEVELS),
  env_id: z.string().nullable(),
  stack: z.string().nullable(),
  node_id: z.string().nullable(),
  detail: z.string(),
  /** How many like events it stands for, itself included. */
  count: z.number().default(1),
  /** A listing that folds like events counts it in an earlier one. */
  folded: z.boolean().default(false),
});
export type EventView = z.output<typeof eventSchema>;
/** The oldest first. To follow the log, send `cursor` back as `after`. */
export const eventListSchema = z.object({
  now: z.number(),
  events: z.array(eventSchema),
  cursor: z.number().optional(),
});

const tokenSchema = z.object({
  name: z.string(),
  role: z.enum(ROLES),
  envs: z.array(z.string()),
  stacks: z.array(z.string()),
  privileged: z.boolean(),
  created_by: z.string(),
  created_at: z.number(),
  expires_at: z.number().nullable(),
  state: z.enum(["active", "expired", "revoked"]),
});
export type TokenView = z.output<typeof tokenSchema>;
export const tokenListSchema = z.object({ now: z.number(), tokens: z.array(tokenSchema) });
export const createdTokenSchema = z.object({
  name: z.string(),
  token: z.string(),
  /** The line to paste on another machine. */
  login: z.string().optional(),
});
