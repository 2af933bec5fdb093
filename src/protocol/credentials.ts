import { z } from "zod";
import { sha256 } from "../core/canonical-json.ts";
import { Failure } from "../core/failure.ts";
import { idSchema } from "./checkin.ts";

// Leases, and the proofs that a request comes from the holder of a node's key. The proofs travel in headers and on
// routes of their own, so a tenancy server that knows nothing of node keys can ignore them.

export const leaseRequestSchema = z.object({ reason: z.enum(["apply", "renew"]) });
export type LeaseReason = z.infer<typeof leaseRequestSchema>["reason"];

export const leaseSchema = z.object({
  login_jwt: z.string().min(1),
  mount: z.string().nullish(),
  role: z.string().nullish(),
  /** false from a hub that, for now, lets a node prove only who it is. */
  reads_secrets: z.boolean().optional(),
});
export type Lease = z.infer<typeof leaseSchema>;

export const secretAccessSchema = z.object({
  /** What the node's stacks name, beneath its environment. */
  paths: z.array(z.string()),
  /** The vault's set-up is an earlier one, which does not hold the node to them. */
  whole_environment: z.boolean(),
  /** Why the vault cannot give it all of them. */
  obstacle: z.string().optional(),
});
export type SecretAccess = z.infer<typeof secretAccessSchema>;

export const challengeRequestSchema = z.object({ env_id: idSchema, node_id: idSchema });
export const challengeSchema = z.object({ challenge: z.string().min(1).max(512) });
export const recoverySchema = z.object({
  ...challengeRequestSchema.shape,
  ...challengeSchema.shape,
  signature: z.string().max(128),
});

export function waitsForApproval(nodeId: string): Failure {
  return new Failure("NODE_PENDING", `${nodeId} came by an invite, and waits for approval.`, {
    remedy: `An admin lets it in with \`tugd node approve ${nodeId}\`.`,
  });
}

export const PROOF_HEADERS = {
  /** The node's Ed25519 public key, as base64url. */
  key: "tugd-node-key",
  /** Signs `statements.holds`. */
  holds: "tugd-node-proof",
  nonce: "tugd-lease-nonce",
  /** Signs `statements.lease`. */
  lease: "tugd-lease-signature",
} as const;

/** What a node signs. Each starts with its purpose, so that no signature can stand in for another. */
export const statements = {
  holds: (credential: string): string => `tugd holds\n${sha256(credential)}`,
  lease: (token: string, reason: LeaseReason, nonce: string): string =>
    `tugd lease\n${sha256(token)}\n${reason}\n${nonce}`,
  recovery: (envId: string, nodeId: string, challenge: string): string =>
    `tugd recovery\n${envId}\n${nodeId}\n${challenge}`,
} as const;
