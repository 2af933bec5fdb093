import { z } from "zod";
import { idSchema, stackNameSchema } from "../checkin.ts";
import { anchorSchema, receiptSchema } from "../rollouts/log.ts";
import { confirmationSchema, lossSchema, nodeReceiptsSchema } from "../rollouts/member.ts";
import { auditSchema, rolloutListSchema, rolloutStatusSchema, steerSchema } from "../rollouts/operator.ts";
import type { Api } from "./contract.ts";

// What an operator asks about rollouts.

export const rolloutApi = {
  list: {
    method: "GET",
    path: "/v1/rollouts",
    summary: "Rollouts: the open ones, then the newest",
    access: { role: "viewer" },
    query: z.object({
      env: idSchema.optional(),
      stack: stackNameSchema.optional(),
      limit: z.coerce.number().int().min(1).max(1000).default(50),
      offset: z.coerce.number().int().min(0).max(1e9).default(0),
    }),
    reply: rolloutListSchema,
  },
  status: {
    method: "GET",
    path: "/v1/rollouts/:id",
    summary: "A rollout's nodes, with its waves or its rounds and receipts",
    access: { role: "viewer" },
    query: z.object({ after: z.string().optional(), wait_s: z.coerce.number().nonnegative().default(0) }),
    reply: rolloutStatusSchema,
  },
  audit: {
    method: "GET",
    path: "/v1/rollouts/:id/audit",
    summary: "Replay a lockstep rollout's appends and check their anchors",
    access: { role: "viewer" },
    reply: auditSchema,
  },
  pause: {
    method: "POST",
    path: "/v1/rollouts/:id/pause",
    summary: "Hold a rollout where it is",
    access: { role: "operator" },
    body: steerSchema,
    reply: rolloutStatusSchema,
  },
  resume: {
    method: "POST",
    path: "/v1/rollouts/:id/resume",
    summary: "Let a paused rollout go on",
    access: { role: "deployer" },
    body: steerSchema,
    reply: rolloutStatusSchema,
  },
  abort: {
    method: "POST",
    path: "/v1/rollouts/:id/abort",
    summary: "Stop a rollout and take its nodes back",
    access: { role: "operator" },
    body: steerSchema,
    reply: rolloutStatusSchema,
  },
} as const satisfies Api;

// What the members of a lockstep rollout ask. Each call is safe to repeat.

export const lockstepApi = {
  certify: {
    method: "POST",
    path: "/v1/agent/rollouts/:id/receipts",
    summary: "Certify an installation receipt",
    access: { node: true },
    body: receiptSchema,
    reply: anchorSchema,
  },
  confirm: {
    method: "POST",
    path: "/v1/agent/rollouts/:id/confirmations",
    summary: "Confirm, just before promotion, that a receipt is in the cleared round",
    access: { node: true },
    body: confirmationSchema,
    reply: anchorSchema,
  },
  declareLoss: {
    method: "POST",
    path: "/v1/agent/rollouts/:id/losses",
    summary: "Declare that a certified release is no longer held",
    access: { node: true },
    body: lossSchema,
    reply: anchorSchema,
  },
  receipts: {
    method: "GET",
    path: "/v1/agent/receipts",
    summary: "The installation receipts that the hub has from this node",
    access: { node: true },
    reply: nodeReceiptsSchema,
  },
} as const satisfies Api;
