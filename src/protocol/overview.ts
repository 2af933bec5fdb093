// What the hub shows of one stack. Times are milliseconds since the epoch.
import { z } from "zod";
import { containerSchema } from "./checkin.ts";
import { commitSchema } from "./commit.ts";
import { nodeStackSchema } from "./fleet.ts";
import { rolloutSummarySchema } from "./rollouts/operator.ts";

const releaseSchema = z.object({ sha: z.string(), commit: commitSchema.optional(), nodes: z.number() });

export const overviewSchema = z.object({
  now: z.number(),
  /** Changes with each order that is given. Send it back as `if_version`. */
  version: z.string(),
  /** False for one that was only ever started on its nodes. */
  published: z.boolean(),
  frozen: z.boolean(),
  production: z.boolean(),
  /** How many nodes have it in each state, the most troubling first. */
  states: z.record(z.string(), z.number()),
  /** How many nodes are to run it, and how many are to have it down. */
  assigned: z.object({ apply: z.number(), down: z.number() }),
  /** What runs, and what is on its way in its place; the most widespread first. */
  running: z.array(releaseSchema),
  coming: z.array(releaseSchema),
  /** The one that was asked for, and then the most troubling. */
  nodes: z.array(nodeStackSchema.extend({ containers: z.array(containerSchema).nullable() })),
  /** The latest, while it is open, or is the last thing that happened. */
  rollout: rolloutSummarySchema.optional(),
  /** How it differs from the last fleet.yaml that was synced. */
  drift: z.string().optional(),
  /** What its latest bundle asks for. */
  vars: z.array(z.string()),
  secrets: z.array(z.object({ var: z.string(), path: z.string(), key: z.string() })),
  schedules: z.array(z.object({ name: z.string(), service: z.string(), cron: z.string(), timezone: z.string() })),
  has_backup: z.boolean(),
  /** The other environments that the caller may see, each with the stack's `version` there. */
  elsewhere: z.array(z.object({ env_id: z.string(), version: z.string() })),
});
export type Overview = z.output<typeof overviewSchema>;

const valueChangeSchema = z.object({ name: z.string(), from: z.string().nullable(), to: z.string().nullable() });
export type ValueChange = z.output<typeof valueChangeSchema>;

const fileChangeSchema = z.object({
  path: z.string(),
  change: z.enum(["added", "removed", "changed"]),
  /** As in a unified diff: each begins with `@`, `+`, `-` or a space. */
  lines: z.array(z.string()).optional(),
  /** Why there are none, or what else changed. */
  note: z.string().optional(),
});
export type FileChange = z.output<typeof fileChangeSchema>;

export const differenceSchema = z.object({
  files: z.array(fileChangeSchema),
  vars: z.array(valueChangeSchema),
  /** By tag: its digests. */
  images: z.array(valueChangeSchema),
  /** By variable: where its value comes from, and never that value. */
  secrets: z.array(valueChangeSchema),
  /** What is left out, and why. */
  notes: z.array(z.string()),
});
export type Difference = z.output<typeof differenceSchema>;

const percent = z.number().nullable();

export const usageDaySchema = z.object({
  from: z.number(),
  now: z.number(),
  /** The oldest first. Each holds until the next, and one with no figures is a silence. `cpu` is the load for each CPU. */
  points: z.array(z.object({ at: z.number(), cpu: percent, memory: percent, disk: percent })),
  /** The changes that the node has carried out, or failed at. */
  deploys: z.array(z.object({ at: z.number(), stack: z.string(), kind: z.string(), failed: z.boolean() })),
});
export type UsageDay = z.output<typeof usageDaySchema>;

/** By method and path, as in `POST /v1/envs/:env/vars`: why the caller may not use that route. */
export const rightsSchema = z.object({ denied: z.record(z.string(), z.string()) });
