import { z } from "zod";
import { dataPlacesSchema, idSchema, limitsSchema, shaSchema, stackNameSchema } from "./checkin.ts";
import { pinsSchema } from "./images.ts";
import { nodeMoveSchema } from "./move.ts";
import { bootIdSchema, runtimeIdSchema } from "./rollouts/log.ts";
import { needsSchema, waitSchema } from "./rules.ts";
import { restoreBackupSchema } from "./stack-backup.ts";
import type { UpgradeSpec } from "./upgrade.ts";

// What the hub wants of one node for one stack. It is stated whether or not the node has carried it out.

/** In `host.supports`: the agent reads `specs` in a check-in's reply, and tells `running` and `attempt` in a check-in. */
export const SPECS_FEATURE = "specs";
/** In `host.supports`: the agent takes the `tasks` that a check-in's reply names. */
export const TASKS_FEATURE = "tasks";
/** In `host.supports`: the agent keeps to a spec's `wait`, `needs` and `windowed`. */
export const WAITS_FEATURE = "waits";
/** In `host.supports`: the agent can put the `upgrade` of a check-in's reply on trial. */
export const UPGRADES_FEATURE = "upgrades";

/** A revision, with the vars that it has for this node. */
export const nodeRevisionSchema = z.object({
  sha: shaSchema,
  bundle_url: z.string(),
  vars: z.record(z.string(), z.string()).default({}),
  allow_rollback: z.boolean().default(false),
  /** The generation of the publish that it comes from, or 0. A node that has yet to carry that out looks at tags. */
  published: z.number().optional(),
  /** That publish also takes newer images for services with data. */
  pull: z.boolean().optional(),
  /** A return to a release that the node kept: `release_id`, else its newest of this sha and these vars. */
  retained: z.object({ release_id: z.string().nullable(), with_secrets: z.boolean() }).optional(),
  limits: limitsSchema.optional(),
  /** What its tags mean, as far as a node has found that out. The node tells the hub what it finds of the others. */
  pins: pinsSchema.optional(),
});
export type NodeRevision = z.infer<typeof nodeRevisionSchema>;

/** Keeps a release from starting. The permission itself is always asked for live, just before the start. */
export const holdSchema = z.discriminatedUnion("kind", [
  /** The stack is being moved here: pull it now, and start it once the hub grants a reservation. */
  z.object({ kind: z.literal("placement") }),
  /** The same, until the spec's `move` says that it has moved. An agent that knows no moves refuses such a spec. */
  z.object({ kind: z.literal("move") }),
  z.object({
    kind: z.literal("lockstep"),
    operation: idSchema,
    sha: shaSchema,
    plan_revision: z.number(),
    round: z.number(),
    /** `attest`: the roster is complete, and each member shows by certifying again that it is still there. */
    stage: z.enum(["install", "attest", "switch"]),
    /** The boot of this node that the round's roster has. */
    boot_id: bootIdSchema,
    /** The runtime whose receipt the round has for this node. */
    runtime_id: runtimeIdSchema.nullable(),
    /** It certifies, and installs nothing: `revision` is not this rollout's. */
    witness: z.boolean(),
  }),
]);
export type Hold = z.infer<typeof holdSchema>;

export const nodeSpecSchema = z.object({
  stack: stackNameSchema,
  /** Rises with each change of this spec's revision. null with a server that counts none. */
  generation: z.number().nullable(),
  /** null leaves whatever runs as it is. */
  revision: z.union([nodeRevisionSchema, z.literal("absent")]).nullable(),
  /** For `absent`. Without it, the node's `volumes_on_absent` decides. */
  volumes: z.enum(["keep", "purge"]).optional(),
  holds: z.array(holdSchema).default([]),
  /** The revision is not to be deployed yet. */
  wait: waitSchema.optional(),
  /** It is deployed once these stacks, which are on the same node, run their specs and are healthy. */
  needs: needsSchema.optional(),
  /** Its window may close while it is prepared, so the node checks in again before it changes anything. */
  windowed: z.boolean().optional(),
  /** The node is to say, once for each value, what the running release's tags mean now. */
  check_images: z.number().optional(),
  /** Rotated secrets do not roll out. */
  frozen: z.boolean().default(false),
  /** The generation of the last `tugd refresh`. If `revision` fails, what runs still gets its rotated secrets, once. */
  refreshed: z.number().optional(),
  /** Other nodes run the stack too. */
  several_nodes: z.boolean().optional(),
  /** The revision comes with the data of this backup. */
  restore_backup: restoreBackupSchema.optional(),
  /** This node runs the schedules that have `nodes: one`, for the times after `since`. */
  lead: z.object({ since: z.number() }).optional(),
  /** The `id` of a reported `loss` that an operator has accepted. */
  accept_loss: z.string().optional(),
  /** The revision comes with the data of this snapshot. A node does that once for each `key`. */
  restore_snapshot: z.object({ key: z.string().max(128), id: z.string().max(64) }).optional(),
  /** The node had data there, and has since checked in knowing nothing of the stack. */
  had_data: dataPlacesSchema.optional(),
  /** Its part in a move that is under way, or in its last. */
  move: nodeMoveSchema.optional(),
});
export type NodeSpec = z.infer<typeof nodeSpecSchema>;

/** A check-in's reply to an agent that supports `specs`. The node leaves a stack alone that is not in it. */
export interface SpecsReply {
  specs: NodeSpec[];
  vault: { mount: string };
  /** The ids of the tasks that wait for this node. */
  tasks?: string[] | undefined;
  /** The version of tugd that it is to run, while a rollout of that has reached it. */
  upgrade?: UpgradeSpec | undefined;
  /** Changes whenever the rest does, and when the hub wants a fresh check-in. */
  cursor: string;
}
