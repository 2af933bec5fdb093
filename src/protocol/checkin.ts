import { z } from "zod";
import { ID, SHA, STACK_NAME } from "../core/names.ts";
import { moveStatusSchema } from "./move.ts";
import { runsSchema } from "./runs.ts";
import { attemptSchema, runningSchema } from "./status.ts";

// What an agent and a tenancy server say to each other. Both ends ignore fields that they do not know.
// What only describes a node counts as unknown when it cannot be read: it must not cost the node its orders.

export const idSchema = z
  .string()
  .regex(ID, "use up to 128 letters, digits, `.`, `-` and `_`, starting with a letter or digit");
export const stackNameSchema = z
  .string()
  .regex(STACK_NAME, "use up to 128 lower-case letters, digits, `-` and `_`, starting with a letter or digit");
export const shaSchema = z.string().regex(SHA, "give a SHA-256 as 64 lower-case hex digits");

export const containerSchema = z.object({
  name: z.string(),
  service: z.string().default(""),
  image: z.string().optional(),
  /** The engine's word: running, exited, restarting, paused, created, removing or dead. */
  state: z.string(),
  /** healthy, unhealthy or starting; null with no health check. */
  health: z.string().nullish(),
  exit_code: z.number().nullish(),
});
export type ContainerReport = z.infer<typeof containerSchema>;

/** In spans of time, so that the node's clock need not agree with the hub's. */
const steadinessSchema = z.object({
  /** Since a container last started; 0 while the stack is not healthy. */
  steady_ms: z.number().nonnegative(),
  /** The container that the engine has last restarted, of those that it has had to restart again and again. */
  crash_loop: z.object({ detail: z.string(), ago_ms: z.number().nonnegative() }).optional(),
});
export type Steadiness = z.infer<typeof steadinessSchema>;

/** Where a service has data, or may have. `missing`: it is no longer there. `shared`: it is on a network share. */
const dataPlaceSchema = z.object({
  service: z.string(),
  target: z.string(),
  missing: z.boolean().optional(),
  shared: z.boolean().optional(),
});
export type DataPlace = z.infer<typeof dataPlaceSchema>;
export const dataPlacesSchema = z.array(dataPlaceSchema).max(1000);

/** Data that the node will not start a service without, until someone accepts the loss by its `id`. */
export const pendingLossSchema = z.object({ id: z.string().max(64), detail: z.string().max(8192) });
export type PendingLoss = z.infer<typeof pendingLossSchema>;

export const MAX_SHARED = 200;
const sharedSchema = z.array(z.string().max(64)).max(MAX_SHARED);

/** The services whose images do not follow their tags: for their data, or because they were made on the node. */
export const keptImagesSchema = z.record(z.string(), z.enum(["data", "local"]));
export type KeptImages = z.infer<typeof keptImagesSchema>;

/** An agent with `specs` tells these in each check-in, and any other in each report. */
const details = {
  /** What the operator should know although it went well. */
  notes: z.array(z.string()).optional().catch(undefined),
  /** A release of the running bundle, from before a publish brought new images. A rollback goes there first. */
  previous_release_id: z.string().nullish(),
  kept_images: keptImagesSchema.optional().catch(undefined),
  loss: pendingLossSchema.optional().catch(undefined),
};
export type Details = z.infer<z.ZodObject<typeof details>>;

const stackStatusSchema = z.object({
  name: stackNameSchema,
  /** null when nothing runs or nothing was tried. Agents that do not support `specs` leave both out. */
  running: runningSchema.nullish().catch(undefined),
  attempt: attemptSchema.nullish().catch(undefined),
  applied_sha: z.string().nullable().default(null),
  /** null when the engine could not be asked: unknown is not stopped. */
  containers: z.array(containerSchema).nullable().catch(null),
  /** The last directive that the node carried out. */
  generation: z.number().nullish(),
  release_id: z.string().nullish(),
  /** The sha of the newest healthy release that it retains of another bundle, or of an adopted project. */
  previous_sha: z.string().nullish(),
  paused: z.boolean().optional(),
  /** The containers with data that someone has stopped, and that the node leaves alone for now. */
  stopped: z.array(z.string()).optional(),
  /** The services that ended after their deploy for no known reason, and are not started again. */
  ended: z.array(z.string()).optional(),
  /** Hashes of the volumes, networks and the like that it has outside itself. */
  shared: sharedSchema.optional().catch(undefined),
  /** The other Compose projects whose networks the running release is on. */
  joins: z.array(stackNameSchema).max(100).optional().catch(undefined),
  /** Handed back by `tugd handoff release`. */
  released: z.boolean().optional(),
  /** Variables whose secrets have rotated and wait for `tugd refresh`. */
  secrets_pending: z.array(z.string()).optional(),
  /** The code of whatever keeps a temporary hold on the directive, with the reason. */
  waiting: z.string().nullish(),
  /** Only while its directive says `baking`. */
  steadiness: steadinessSchema.optional(),
  /** Absent when the node cannot tell. */
  data: dataPlacesSchema.optional().catch(undefined),
  /** The bundle's files that containers have changed. */
  edited: z.array(z.string()).max(1000).optional().catch(undefined),
  /** Its schedules, its backup and the proof of that. */
  runs: runsSchema.optional().catch(undefined),
  /** Its part in its last move. */
  move: moveStatusSchema.optional().catch(undefined),
  ...details,
});
export type StackStatus = z.infer<typeof stackStatusSchema>;

/** Coarse, and not of this moment: a node changes a figure only when it has moved a good way. */
export function usageSchema() {
  const figure = z.number().nonnegative().optional();
  return z.object({
    cpus: figure,
    /** The average over five minutes. */
    load: figure,
    memory_bytes: figure,
    memory_percent: figure,
    /** Of the fullest disk that the engine or tugd writes to. */
    disk_bytes: figure,
    disk_percent: figure,
  });
}
export type Usage = z.infer<ReturnType<typeof usageSchema>>;

/** How far a node has got with the `upgrade` of a reply. */
function upgradeStatusSchema() {
  return z.object({
    /** Its rollout's. */
    id: idSchema,
    state: z.enum(["downloading", "waiting", "on_trial", "succeeded", "failed"]),
    code: z
      .string()
      .regex(/^\w{1,64}$/)
      .optional(),
    detail: z.string(),
    /** Changes when the daemon starts again. */
    run: z.number().optional(),
  });
}
export type UpgradeStatus = z.infer<ReturnType<typeof upgradeStatusSchema>>;

function fact<T extends z.ZodType>(schema: T): z.ZodOptional<z.ZodCatch<z.ZodNullable<T>>> {
  return schema.nullable().catch(null).optional();
}

export const checkinSchema = z.object({
  env_id: idSchema,
  node_id: idSchema,
  boot_id: z.string(),
  agent_version: z.string(),
  // Built when first used: an agent loads this file at every tick, and never reads a check-in.
  get host() {
    return z.object({
      hostname: fact(z.string()),
      os: fact(z.string()),
      kernel: fact(z.string()),
      site: fact(z.string()),
      transport: fact(z.string()),
      /** Such as `Europe/Berlin`. */
      timezone: fact(z.string().max(64)),
      laptop_mode: fact(z.boolean()),
      /** The time between the ticks of a timer node. */
      interval_s: fact(z.number()),
      docker_version: fact(z.string()),
      compose_version: fact(z.string()),
      free_bytes: fact(z.number()),
      usage: fact(usageSchema()),
      /** As Node names it, such as `x64`. */
      arch: fact(z.string().max(32)),
      /** Where its tugd came from: `kit`, `apt`, `npm` or `folder`. */
      installed_by: fact(z.string().max(32)),
      /** Of the package that it runs. */
      build: fact(z.string().max(64)),
      /** How many its config has. */
      upgrade_keys: fact(z.number()),
      /** The names of the features that the agent knows. */
      supports: fact(z.array(z.string().max(64)).max(256)),
    });
  },
  stacks: z.array(stackStatusSchema).default([]),
  get upgrade() {
    return upgradeStatusSchema().optional().catch(undefined);
  },
  /** When the node looked, by its own clock. Tells a check-in that a later one has overtaken. */
  observed_at: z.number().optional().catch(undefined),
  /** For servers that know one stack per node. */
  applied_sha: z.string().nullish(),
  containers: fact(z.array(containerSchema)),
  /** It acts on the reply's `prefetch`. */
  prefetches: z.boolean().optional(),
  /** A long poll: the server may hold its reply this long while `cursor` is still its latest. */
  wait_s: z.number().nonnegative().optional(),
  cursor: z.string().optional(),
});
export type Checkin = z.infer<typeof checkinSchema>;

/** What a token that is limited to stacks supplied. That may give the stack nothing of another's that it did not have. */
export const limitsSchema = z.object({
  bundle: z.boolean(),
  /** The variables that hold such vars and secrets. */
  values: z.array(z.string()),
  /** What it has had on other nodes, as their `shared` said. */
  shared: z.array(z.string()),
  /** The other stacks whose names start with this one's. */
  namesakes: z.array(z.string()),
});
export type Limits = z.infer<typeof limitsSchema>;

export const directiveSchema = z.object({
  name: stackNameSchema,
  action: z.enum(["none", "apply", "down"]),
  desired_sha: z.string().nullish(),
  bundle_url: z.string().nullish(),
  purge_volumes: z.boolean().nullish(),
  /** Overrules the node's `volumes_on_absent: purge`. */
  keep_volumes: z.boolean().nullish(),
  allow_rollback: z.boolean().nullish(),
  /** Rises with each publish, rollback, refresh, down and change of `vars`. */
  generation: z.number().nullish(),
  /** The values set for this node outside the bundle. */
  vars: z.record(z.string(), z.string()).nullish(),
  /** A rollback: start the release of `desired_sha` that the node kept (`release_id`, else its newest). */
  retained: z.boolean().nullish(),
  release_id: z.string().nullish(),
  /** That release comes back with the secret values that it had, and not with those of the one that runs. */
  retained_secrets: z.boolean().nullish(),
  limits: limitsSchema.nullish(),
  /**
   * The generation of the publish that this order comes from, or 0 if it comes from none. A node that has yet to
   * carry out that publish looks at what the images' tags mean now.
   */
  published: z.number().nullish(),
  /** That publish also takes newer images for services with data. */
  pull: z.boolean().nullish(),
  /** Rotated secrets do not roll out. */
  frozen: z.boolean().nullish(),
  /** A rollout wants the stack's `steadiness` in each check-in. */
  baking: z.boolean().nullish(),
  /** The `id` of a reported `loss` that an operator has accepted. */
  accept_loss: z.string().nullish(),
  /** The node had data there, and has since checked in knowing nothing of the stack. */
  had_data: dataPlacesSchema.nullish(),
});
export type Directive = z.infer<typeof directiveSchema>;

export interface CheckinReply {
  vault?: { mount?: string };
  stacks: Directive[];
  /** Stacks that are being moved here: to be pulled now, and started only once the hub grants a reservation. */
  prefetch?: Directive[];
  /** Changes whenever the node's directives do. */
  cursor?: string;
}

export const reportSchema = z.object({
  stack: stackNameSchema,
  /** The sha that the result is about. */
  sha: z.string().nullable().default(null),
  result: z.enum(["applied", "failed", "down"]),
  detail: z.string().catch(""),
  containers: z.array(containerSchema).catch([]),
  log_tail: z.string().catch(""),
  code: z.string().nullish(),
  generation: z.number().nullish(),
  /** What runs now, which after a failure is not `sha`. */
  running_sha: z.string().nullish(),
  release_id: z.string().nullish(),
  /** Set when this report ends a piece of work; a heartbeat has none. */
  work: z.enum(["deploy", "rollback", "heal", "down"]).nullish(),
  duration_ms: z.number().nullish(),
  ...details,
  /** The last lines of the container or job that failed. `log_tail` ends with them too. */
  cause: z.string().optional().catch(undefined),
  /** It ends no work, and only brings the log and `cause` of a running release that is unhealthy. */
  log_only: z.boolean().optional().catch(undefined),
  /** The same in every copy of this report, and different in the node's next one. */
  number: z.number().optional().catch(undefined),
  /** How long the node has kept it for a hub that it could not reach. */
  age_ms: z.number().optional().catch(undefined),
});
export type Report = z.infer<typeof reportSchema>;

/** The body of every error from the hub. */
export const errorSchema = z.object({ detail: z.string(), code: z.string().optional(), remedy: z.string().optional() });
export type ErrorBody = z.infer<typeof errorSchema>;

/** Ends the `release_id` of what a node took over as it ran. Its sha names no bundle. */
export const ADOPTED_SUFFIX = "-adopted";
