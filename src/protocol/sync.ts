import { z } from "zod";
import { VARIABLE_NAME } from "../core/names.ts";
import { idSchema, shaSchema, stackNameSchema } from "./checkin.ts";
import { commitSchema, tracedCommitSchema } from "./commit.ts";
import { driftSchema } from "./fleet.ts";
import { conditions, ifVersion, labelsSchema, publishSchema } from "./operator.ts";
import { previewRequestSchema } from "./preview.ts";
import { lockstepRequestSchema, wavesRequestSchema } from "./rollouts/operator.ts";
import { imagePolicySchema, needsSchema, windowSchema } from "./rules.ts";

// A fleet.yaml as the hub is told it: with a sha in place of each folder.

export const MAX_DECLARED = { envs: 100, stacks: 2000, targets: 200, secrets: 1000 } as const;

export const varNameSchema = z
  .string()
  .max(256)
  .regex(VARIABLE_NAME, "use letters, digits and `_`, and no digit first");
export const varValueSchema = z
  .string()
  .max(32_768)
  .refine((value) => !value.includes("\0"), "a value cannot hold NUL");

/** An empty `node_id` stands for all nodes. */
const varsSchema = z
  .array(z.strictObject({ node_id: idSchema.or(z.literal("")), name: varNameSchema, value: varValueSchema }))
  .default([]);

/** Where in the file it is, for messages. */
const line = z.number().int().optional();

/** It selects the `nodes`, or else all that have the `labels`. A node follows the last one that selects it. */
const targetSchema = z.strictObject({
  nodes: z.array(idSchema).min(1).optional(),
  labels: labelsSchema.optional(),
  /** An earlier bundle of the stack, in place of the entry's own. */
  bundle: shaSchema.optional(),
  down: z.literal(true).optional(),
});
export type DeclaredTarget = z.output<typeof targetSchema>;

/** All that a file says of one stack. */
const entrySchema = z.strictObject({
  sha: shaSchema,
  targets: z.array(targetSchema).min(1).max(MAX_DECLARED.targets),
  replicas: z.number().int().positive().optional(),
  single_owner: z.literal(true).optional(),
  vars: varsSchema,
  waves: wavesRequestSchema.optional(),
  lockstep: lockstepRequestSchema.optional(),
  needs: needsSchema.optional(),
  window: windowSchema.optional(),
  images: imagePolicySchema.optional(),
});
export type Entry = z.output<typeof entrySchema>;

const declaredStackSchema = z.strictObject({
  name: stackNameSchema,
  line,
  entry: entrySchema,
  /** Its folder, from the file's. */
  path: z.string().max(1024).optional(),
  /** Lets the hub try the sync out before the bundle is uploaded. */
  manifest: previewRequestSchema.shape.manifest.optional(),
  /** For each of the bundle's vars, in words: what a node uses when it has no value. */
  defaults: z.record(z.string(), z.string().max(2000)).optional(),
  /** Those of them without which a node refuses the bundle. */
  required_vars: z.array(z.string()).readonly().optional(),
});
export type DeclaredStack = z.output<typeof declaredStackSchema>;

const declaredEnvSchema = z.strictObject({
  env_id: idSchema,
  line,
  production: z.boolean().optional(),
  window: windowSchema.optional(),
  vars: varsSchema,
  /** Paths that must have a value. */
  secrets: z.array(z.string().max(1024)).max(MAX_DECLARED.secrets).default([]),
  nodes: z.array(z.strictObject({ node_id: idSchema, line, labels: labelsSchema.default({}) })).default([]),
  stacks: z.array(declaredStackSchema).max(MAX_DECLARED.stacks).default([]),
});
export type DeclaredEnv = z.output<typeof declaredEnvSchema>;

function isUnique(names: readonly string[]): boolean {
  return new Set(names).size === names.length;
}

const flag = z.boolean().optional();

export const syncSchema = z.strictObject({
  /** The file's name, for messages. */
  file: z.string().max(1024).default("fleet.yaml"),
  envs: z
    .array(declaredEnvSchema.refine(({ stacks }) => isUnique(stacks.map(({ name }) => name)), "name each stack once"))
    .max(MAX_DECLARED.envs)
    .refine((envs) => isUnique(envs.map(({ env_id }) => env_id)), "name each environment once"),
  commit: tracedCommitSchema.optional(),
  /** Nobody is watching, so all that was changed by hand stays until the file's entry changes. */
  automatic: flag,
  /** Also undoes a rollback, a move, a restore and a halt. */
  force: flag,
  prune: flag,
  /** A prune takes a stack down although others need it. */
  despite_users: flag,
  /** Although the commit is older than the last. */
  allow_rollback: flag,
  /** The bundles come with signatures, so an unsigned copy does not do. */
  signed: flag,
  /** No change of the file's stacks waits for a window, nor one that an earlier sync made. */
  now: flag,
  dry_run: flag,
});
export type SyncRequest = z.output<typeof syncSchema>;

const stackKey = z.object({ env_id: z.string(), stack: z.string() });

const stackChangeSchema = stackKey.extend({
  action: z.enum(["create", "update", "prune"]),
  /** In words: what changes, besides what `nodes` tells. */
  details: z.array(z.string()),
  /** null in a dry run, and for a change that reaches its nodes at once. */
  rollout_id: z.string().nullable(),
  nodes: z.array(
    z.object({
      node_id: z.string(),
      action: z.enum(["start", "update", "down"]),
      /** The bundle that it had, and the one that it gets. */
      from: z.string().nullable(),
      sha: z.string().nullable(),
      /** The names of those whose values change there. */
      vars: z.array(z.string()),
    }),
  ),
});
export type StackChange = z.output<typeof stackChangeSchema>;

export const syncResultSchema = z.object({
  /** False for a dry run, and while bundles are `missing`. Nothing was changed then. */
  applied: z.boolean(),
  changed: z.boolean(),
  /** Upload these, and ask again. */
  missing: z.array(stackKey),
  commit: commitSchema.optional(),
  /** What changes besides stacks: vars, labels, the window, the plan. */
  environments: z.array(z.object({ env_id: z.string(), created: z.boolean(), details: z.array(z.string()) })),
  stacks: z.array(stackChangeSchema),
  unchanged: z.array(stackKey),
  /** They run, and are not in the file. */
  unlisted: z.array(stackKey),
  /** What differs from the file. Unless it is `undone`, it still does. */
  drift: z.array(driftSchema.extend({ undone: z.boolean() })),
  /** In words: the windows and needs that hold the changes up. */
  waits: z.array(z.string()),
  warnings: z.array(z.string()),
});
export type SyncResult = z.output<typeof syncResultSchema>;

export const exportSchema = z.object({ envs: z.array(declaredEnvSchema), warnings: z.array(z.string()) });
export type Exported = z.output<typeof exportSchema>;

export const promoteSchema = publishSchema.omit({ sha: true, commit: true, pull: true }).extend({
  from: idSchema,
  /** Like `if_version`, for the stack in `from`. */
  if_from_version: ifVersion,
  ...conditions,
});
export type PromoteRequest = z.output<typeof promoteSchema>;
