import { z } from "zod";
import { admissionSchema, claimSchema, createInviteSchema, inviteSchema, pendingNodeSchema } from "../invites.ts";
import type { Api } from "./contract.ts";

// One line for many hosts, and the hosts that wait for approval.

const byEnv = z.object({ env: z.string().optional() });

export const inviteApi = {
  create: {
    method: "POST",
    path: "/v1/envs/:env/invites",
    summary: "Make an invite that many hosts can use; the reply is the only time that it is shown",
    access: { role: "admin", reach: "env" },
    body: createInviteSchema,
    reply: inviteSchema.extend({ invite: z.string(), install: z.string() }),
  },
  list: {
    method: "GET",
    path: "/v1/invites",
    summary: "List the invites",
    access: { role: "admin", reach: "env" },
    query: byEnv,
    reply: z.object({ now: z.number(), invites: z.array(inviteSchema) }),
  },
  revoke: {
    method: "DELETE",
    path: "/v1/invites/:id",
    summary: "End an invite, and turn away the hosts that wait under it. Its nodes stay",
    access: { role: "admin", reach: "env" },
    reply: z.object({ id: z.string(), rejected: z.array(z.string()) }),
  },
  kit: {
    method: "GET",
    path: "/v1/invite/install",
    summary: "The script that installs the agent, for the invite that is given as the bearer",
    access: { open: true },
    produces: "text/x-shellscript",
  },
  claim: {
    method: "POST",
    path: "/v1/invite/claim",
    summary: "Ask to become a node, with an invite's secret and a key",
    access: { open: true },
    body: claimSchema,
    maxBodyBytes: 8192,
    reply: admissionSchema,
  },
  pending: {
    method: "GET",
    path: "/v1/pending-nodes",
    summary: "The hosts that wait for approval",
    access: { role: "viewer" },
    query: byEnv,
    reply: z.object({ now: z.number(), pending: z.array(pendingNodeSchema) }),
  },
  approve: {
    method: "POST",
    path: "/v1/pending-nodes/:node/approve",
    summary: "Make a waiting host a node",
    access: { role: "admin", reach: "env" },
    reply: z.object({ node_id: z.string(), env_id: z.string() }),
  },
  reject: {
    method: "DELETE",
    path: "/v1/pending-nodes/:node",
    summary: "Turn a waiting host away",
    access: { role: "admin", reach: "env" },
  },
} as const satisfies Api;
