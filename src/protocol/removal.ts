// What retiring a node, or removing an environment, would do.
import { z } from "zod";
import { dataPlacesSchema } from "./checkin.ts";
import { nodeStackSchema } from "./fleet.ts";

const retiringStackSchema = nodeStackSchema.pick({ stack: true, state: true, code: true, detail: true }).extend({
  /** `stays` is one that the hub does not manage, such as a local or a released one. */
  fate: z.enum(["to_take_down", "going_down", "down", "stays"]),
  /** How many other nodes are online and are to run it. */
  elsewhere: z.number(),
  /** It stays on the host's disk. null where the node does not say. */
  data: dataPlacesSchema.nullable(),
});
export type RetiringStack = z.output<typeof retiringStackSchema>;

export const retirementSchema = z.object({
  node_id: z.string(),
  env_id: z.string(),
  stacks: z.array(retiringStackSchema),
  in_plan: z.boolean(),
  /** What has to be settled first, each with how. */
  obstacles: z.array(z.string()),
  retired: z.boolean(),
});
export type Retirement = z.output<typeof retirementSchema>;

/** What goes with an environment. */
export const envRemovalSchema = z.object({
  env_id: z.string(),
  stacks: z.array(z.string()),
  /** Paths in the built-in store. A real vault is not touched. */
  secrets: z.array(z.string()),
  vars: z.number(),
  /** Revoked nodes. */
  nodes: z.array(z.string()),
  /** Those that are limited to it alone, and so are revoked. */
  tokens: z.array(z.string()),
  /** Likewise, and so are removed. */
  channels: z.array(z.string()),
});
export type EnvRemoval = z.output<typeof envRemovalSchema>;
