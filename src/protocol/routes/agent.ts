import { z } from "zod";
import { checkinSchema, directiveSchema, reportSchema } from "../checkin.ts";
import {
  challengeRequestSchema,
  challengeSchema,
  leaseRequestSchema,
  leaseSchema,
  recoverySchema,
  secretAccessSchema,
} from "../credentials.ts";
import { seatSchema } from "../rollouts/member.ts";
import { nodeSpecSchema } from "../spec.ts";
import type { Api } from "./contract.ts";

// What an agent asks of its hub, or of another tenancy server.
// Every tick loads this file, so schemas that only the hub needs are built in getters.

const anything = z.unknown();

export const agentApi = {
  checkIn: {
    method: "POST",
    path: "/v1/agent/checkin",
    summary: "Say what the node runs, and hear what it should run",
    access: { node: true },
    body: checkinSchema,
    get reply() {
      return z.object({
        vault: z.object({ mount: z.string().optional() }).optional(),
        /** For an agent that supports `specs`. Any other gets `stacks`, `prefetch`, `lockstep` and `probe`. */
        specs: z.array(nodeSpecSchema).optional(),
        /** The ids of the tasks that wait for the node. */
        tasks: z.array(z.string()).optional(),
        /** The signed package of tugd that the node is to run, with its rollout's `id`. */
        upgrade: z.looseObject({ id: z.string(), version: z.string(), sha256: z.string() }).optional(),
        stacks: z.array(directiveSchema).optional(),
        prefetch: z.array(directiveSchema).optional(),
        lockstep: z.array(seatSchema).optional(),
        /** Differs when the hub wants a fresh check-in, so that a long poll ends. */
        probe: z.string().optional(),
        cursor: z.string().optional(),
      });
    },
    /** Read stack by stack, so that one bad entry does not hold up the others. */
    anyServersReply: anything,
  },
  report: {
    method: "POST",
    path: "/v1/agent/report",
    summary: "Report how a stack is doing",
    access: { node: true },
    get body() {
      return reportSchema.extend({ node_id: z.string().optional(), env_id: z.string().optional() });
    },
    get reply() {
      return z.object({ ok: z.literal(true) });
    },
    anyServersReply: anything,
  },
  bundle: {
    method: "GET",
    path: "/v1/agent/bundles/:sha",
    summary: "Fetch a bundle that the node is to run",
    access: { node: true },
    produces: "application/gzip",
  },
  lease: {
    method: "POST",
    path: "/v1/agent/lease",
    summary: "A JWT that the vault trades for a token that reads this node's secrets",
    access: { node: true },
    body: leaseRequestSchema,
    reply: leaseSchema,
  },
  challenge: {
    method: "POST",
    path: "/v1/agent/challenge",
    summary: "A text for a node with no living token to sign",
    access: { open: true },
    body: challengeRequestSchema,
    maxBodyBytes: 4096,
    reply: challengeSchema,
  },
  recover: {
    method: "POST",
    path: "/v1/agent/recover",
    summary: "A lease for a node that has signed a fresh challenge with its key",
    access: { open: true },
    body: recoverySchema,
    maxBodyBytes: 4096,
    reply: leaseSchema,
  },
  secretAccess: {
    method: "POST",
    path: "/v1/agent/secret-access",
    summary: "The secrets that this node may read; a real vault is told of them again",
    access: { node: true },
    reply: secretAccessSchema,
  },
} as const satisfies Api;
