import { z } from "zod";
import { acceptedSchema, acceptSchema, backupRequestSchema, reviewSchema, rotationSchema } from "../backup.ts";
import { createdTokenSchema, tokenListSchema } from "../fleet.ts";
import { redeemSchema, whoamiSchema } from "../login.ts";
import { createTokenSchema } from "../operator.ts";
import { vaultTrustSchema } from "../secrets.ts";
import type { Api } from "./contract.ts";

// The hub itself: its health, tokens, keys and backups, and the agent that it hands out.

export const hubApi = {
  health: {
    method: "GET",
    path: "/healthz",
    summary: "Whether the hub can reach its database",
    access: { open: true },
    reply: z.object({ ok: z.literal(true) }),
  },
  metrics: {
    method: "GET",
    path: "/metrics",
    summary: "Prometheus metrics, within the token's environments and stacks",
    access: { role: "viewer" },
    produces: "text/plain",
  },
  openApi: {
    method: "GET",
    path: "/v1/openapi.json",
    summary: "This document",
    access: { role: "viewer" },
    reply: z.record(z.string(), z.unknown()),
  },
  createToken: {
    method: "POST",
    path: "/v1/tokens",
    summary: "Make an operator's token; the reply is the only time that it is shown",
    // Not for an admin token that is limited to environments or stacks, which could make itself a wider one.
    access: { role: "admin", reach: "hub" },
    body: createTokenSchema,
    reply: createdTokenSchema,
  },
  login: {
    method: "POST",
    path: "/v1/login",
    summary: "Exchange the code of a login line for its token, once",
    access: { open: true },
    body: redeemSchema,
    reply: createdTokenSchema.omit({ login: true }),
  },
  whoami: {
    method: "GET",
    path: "/v1/whoami",
    summary: "The caller's own token or session, and the hub's version",
    access: { role: "viewer" },
    reply: whoamiSchema,
  },
  listTokens: {
    method: "GET",
    path: "/v1/tokens",
    summary: "List the operators' tokens",
    access: { role: "admin", reach: "hub" },
    reply: tokenListSchema,
  },
  revokeToken: {
    method: "DELETE",
    path: "/v1/tokens/:name",
    summary: "Revoke an operator's token",
    access: { role: "admin", reach: "hub" },
  },
  vaultTrust: {
    method: "GET",
    path: "/v1/vault",
    summary: "The hub's public key, and the vault that must trust it",
    access: { role: "admin", reach: "hub" },
    reply: vaultTrustSchema,
  },
  rotateKey: {
    method: "POST",
    path: "/v1/master-key/rotate",
    summary: "Change the master key in this hub's key file",
    access: { role: "admin", reach: "hub" },
    reply: rotationSchema,
  },
  backup: {
    method: "POST",
    path: "/v1/backup",
    summary: "A consistent backup of everything that the hub has",
    access: { role: "admin", reach: "hub" },
    body: backupRequestSchema,
    produces: "application/vnd.sqlite3",
  },
  reviewRestore: {
    method: "GET",
    path: "/v1/restore",
    summary: "How a hub that was started from a backup differs from what its nodes report",
    access: { role: "admin", reach: "hub" },
    reply: reviewSchema,
  },
  acceptRestore: {
    method: "POST",
    path: "/v1/restore/accept",
    summary: "End the review, and let the hub give orders again",
    access: { role: "admin", reach: "hub" },
    body: acceptSchema,
    reply: acceptedSchema,
  },
  installKit: {
    method: "GET",
    path: "/v1/backends/:node/agent/install",
    summary: "The script that installs the agent and enrols the node, with a grant in it",
    access: { role: "admin", reach: "env", join: true },
    produces: "text/x-shellscript",
  },
  agentPackage: {
    method: "GET",
    path: "/v1/agent/package",
    summary: "The agent and its systemd units, in this hub's version",
    access: { open: true },
    produces: "application/gzip",
  },
} as const satisfies Api;
