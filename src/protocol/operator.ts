import { z } from "zod";
import { VARIABLE_NAME } from "../core/names.ts";
import { idSchema, shaSchema, stackNameSchema } from "./checkin.ts";
import { tracedCommitSchema } from "./commit.ts";
import { upgradeKeysSchema } from "./join.ts";
import { lockstepRequestSchema, wavesRequestSchema } from "./rollouts/operator.ts";

// What an operator asks of the hub. An unknown field is an error: a hub must not half understand an order.

/** Each role may do all that the ones before it may. */
export const ROLES = ["viewer", "operator", "deployer", "admin"] as const;
export type Role = (typeof ROLES)[number];

/** `join` gives a stack to a node that has come to match its target; `rollout` and `move` are the hub's own steps. */
export const CHANGE_KINDS = [
  "publish",
  "rollback",
  "refresh",
  "down",
  "up",
  "vars",
  "join",
  "rollout",
  "move",
  "restore",
] as const;
export type ChangeKind = (typeof CHANGE_KINDS)[number];

export const labelsSchema = z
  .record(
    z.string().regex(/^[A-Za-z0-9][\w./-]{0,127}$/, "use letters, digits, `.`, `/`, `-` and `_`"),
    z.string().max(256),
  )
  .refine((labels) => Object.keys(labels).length <= 64, "use at most 64 labels");

/** Gives the reply, or the refusal, and changes nothing. */
export const dryRun = z.boolean().optional();

/** A stack's `version` as the caller saw it. The request is refused if the stack has another by now. */
export const ifVersion = z.string().max(64).optional();

/** What every change of a published stack takes. */
export const conditions = { dry_run: dryRun, if_version: ifVersion };
export const conditionsSchema = z.strictObject(conditions);
export type Conditions = z.output<typeof conditionsSchema>;

export const addEnvSchema = z.strictObject({ env_id: idSchema, production: z.boolean().default(true) });

export const addNodeSchema = z.strictObject({
  node_id: idSchema,
  /** A node that is added again keeps its labels, unless these are given. */
  labels: labelsSchema.optional(),
  /** `address` is where the hub reaches the node's endpoint; with null it asks over the node's long poll. */
  placement: z.strictObject({ address: z.string().nullable() }).optional(),
  /** Refuses a node that has enrolled, in place of giving it a new grant. */
  if_new: z.boolean().optional(),
  dry_run: dryRun,
  /** Public keys, which go into the join string. The hub keeps none. */
  upgrade_keys: upgradeKeysSchema.optional(),
});
export type AddNodeRequest = z.output<typeof addNodeSchema>;

export const labelNodeSchema = z.strictObject({
  set: labelsSchema.default({}),
  unset: z.array(z.string()).default([]),
});

/** The change does not wait for a window. */
const now = z.boolean().optional();

export const setVarsSchema = z.strictObject({
  stack: stackNameSchema.optional(),
  node_id: idSchema.optional(),
  /** null removes a value. */
  values: z.record(
    z.string().max(256).regex(VARIABLE_NAME, "use letters, digits and `_`, and no digit first"),
    z
      .string()
      .max(32_768)
      .refine((value) => !value.includes("\0"), "a value cannot hold NUL")
      .nullable(),
  ),
  /** Each stack that the values change gets a rollout of its own. */
  waves: wavesRequestSchema.optional(),
  now,
  ...conditions,
});
export type SetVarsRequest = z.output<typeof setVarsSchema>;

/** With neither, wherever the stack is. With both, the named nodes, which must have the labels. */
const selection = { nodes: z.array(idSchema).default([]), labels: labelsSchema.default({}) };
export interface Selection {
  readonly nodes: readonly string[];
  readonly labels: Readonly<Record<string, string>>;
}

export const publishSchema = z.strictObject({
  sha: shaSchema,
  ...selection,
  /** The whole environment. Without it or a selection, only a stack's first publish means that. */
  all_nodes: z.boolean().optional(),
  allow_rollback: z.boolean().default(false),
  /** Also takes newer images for services with data. */
  pull: z.boolean().optional(),
  /** Only this many of the selected nodes, the same ones each time. */
  replicas: z.number().int().positive().optional(),
  waves: wavesRequestSchema.optional(),
  lockstep: lockstepRequestSchema.optional(),
  /** What the bundle was packed from. */
  commit: tracedCommitSchema.optional(),
  now,
});
export type PublishRequest = z.output<typeof publishSchema>;

export const refreshSchema = z.strictObject({
  ...selection,
  waves: wavesRequestSchema.optional(),
  /** Also takes what each tag means now, for services with data too. */
  pull: z.boolean().optional(),
  now,
  ...conditions,
});
export type RefreshRequest = z.output<typeof refreshSchema>;

export const rollbackSchema = z.strictObject({
  ...selection,
  to: z
    .string()
    .regex(/^[0-9a-f]{6,64}$/, "give a sha, or at least its first 6 digits")
    .optional(),
  ...conditions,
});
export type RollbackRequest = z.output<typeof rollbackSchema>;

export const downSchema = z.strictObject({
  ...selection,
  purge_volumes: z.boolean().default(false),
  /** Although other stacks need it, or use its network. */
  despite_users: z.boolean().optional(),
  ...conditions,
});
export type DownRequest = z.output<typeof downSchema>;

export const upSchema = z.strictObject({ ...selection, ...conditions });

/** The answer to a publish, rollback, refresh, down or up. */
export const changeResultSchema = z.object({
  env_id: z.string(),
  stack: z.string(),
  /** null when a rollout carries the change out, and gives each step a generation of its own; and when nothing changed. */
  generation: z.number().nullable(),
  rollout_id: z.string().nullable(),
  /** `sha` is what the node is to run; null for down. */
  nodes: z.array(z.object({ node_id: z.string(), sha: z.string().nullable() })),
  warnings: z.array(z.string()),
});
export type ChangeResult = z.output<typeof changeResultSchema>;

export const createTokenSchema = z.strictObject({
  name: idSchema,
  role: z.enum(ROLES),
  envs: z.array(idSchema).max(100).default([]),
  stacks: z.array(stackNameSchema).max(100).default([]),
  privileged: z.boolean().default(false),
  expires_in_s: z
    .number()
    .positive()
    .max(100 * 365 * 86_400)
    .optional(),
});
export type CreateTokenRequest = z.output<typeof createTokenSchema>;
