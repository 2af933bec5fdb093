import { z } from "zod";
import { idSchema, shaSchema } from "../checkin.ts";
import { labelsSchema } from "../operator.ts";
import { wavesRequestSchema } from "../rollouts/operator.ts";
import { packageSignatureSchema } from "../upgrade.ts";
import type { Api } from "./contract.ts";

export const upgradeApi = {
  sign: {
    method: "POST",
    path: "/v1/packages/:sha/signatures",
    summary: "Keep a signature of a package, for the nodes that check it",
    access: { role: "admin", reach: "hub" },
    body: packageSignatureSchema.strict(),
  },
  begin: {
    method: "POST",
    path: "/v1/envs/:env/upgrades",
    summary: "Roll a signed version of tugd out to the agents",
    access: { role: "admin", reach: "env" },
    body: z.strictObject({
      /** By their SHA-256, all of one version. Without any, the hub's version. */
      packages: z.array(shaSchema).max(8).default([]),
      nodes: z.array(idSchema).default([]),
      labels: labelsSchema.default({}),
      waves: wavesRequestSchema.prefault({ sizes: "1,100%" }),
      /** It does not wait for the environment's window. */
      now: z.boolean().optional(),
      /** Also on nodes where this package has failed its trial. */
      retry: z.boolean().optional(),
      dry_run: z.boolean().optional(),
    }),
    reply: z.object({
      env_id: z.string(),
      version: z.string(),
      /** null in a dry run, and when no node is to be upgraded. */
      rollout_id: z.string().nullable(),
      upgrading: z.array(z.string()),
      up_to_date: z.array(z.string()),
      /** `detail` says why, and what upgrades it. */
      left_alone: z.array(z.object({ node_id: z.string(), detail: z.string() })),
      warnings: z.array(z.string()),
    }),
  },
  reach: {
    method: "GET",
    path: "/v1/agent/reach",
    summary: "Whether the hub could take a check-in from this node now. It records nothing",
    access: { node: true },
  },
} as const satisfies Api;
