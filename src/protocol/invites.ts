import { z } from "zod";
import { idSchema } from "./checkin.ts";
import { decodePasted, encodePasted, joinSchema, type Pasted } from "./join.ts";
import { labelsSchema } from "./operator.ts";

/** What an invite's line holds: where the hub is, and the secret that many hosts may show it. */
const invitationSchema = joinSchema
  .pick({ hub: true, insecure_http: true, upgrade_keys: true })
  .extend({ secret: z.string().min(1).max(128) });
export type Invitation = z.infer<typeof invitationSchema>;

const INVITATION: Pasted<Invitation> = {
  prefix: "tugdinvite",
  name: "invite",
  schema: invitationSchema,
  remedy: "Paste the whole of what `tugd node invite` printed.",
};

export const encodeInvitation = (invitation: Invitation): string => encodePasted(INVITATION, invitation);
export const decodeInvitation = (input: Uint8Array | string): Invitation => decodePasted(INVITATION, input);
export const isInvitation = (text: string): boolean => /tugdinvite\d/.test(text.replace(/\s+/g, ""));

const DAY_S = 86_400;

export const createInviteSchema = z.strictObject({
  labels: labelsSchema.default({}),
  count: z.number().int().min(1).max(10_000).default(10),
  expires_in_s: z
    .number()
    .positive()
    .max(3650 * DAY_S)
    .default(DAY_S),
  auto_approve: z.boolean().default(false),
  prefix: idSchema.max(100).optional(),
  upgrade_keys: joinSchema.shape.upgrade_keys,
});
export type CreateInviteRequest = z.output<typeof createInviteSchema>;

export const inviteSchema = z.object({
  id: z.string(),
  env_id: z.string(),
  state: z.enum(["open", "used_up", "expired", "revoked"]),
  labels: z.record(z.string(), z.string()),
  prefix: z.string().nullable(),
  count: z.number(),
  used: z.number(),
  auto_approve: z.boolean(),
  created_by: z.string(),
  expires_at: z.number(),
});
export type Invite = z.infer<typeof inviteSchema>;

export const pendingNodeSchema = z.object({
  node_id: z.string(),
  env_id: z.string(),
  invite_id: z.string(),
  labels: z.record(z.string(), z.string()),
  /** As the host tells it. */
  hostname: z.string(),
  /** As the hub saw it. */
  address: z.string().nullable(),
  asked_at: z.number(),
});
export type PendingNode = z.infer<typeof pendingNodeSchema>;

/** A public key, and its signature of `statements.holds` for the invite's secret. */
const keyProofSchema = z.object({ key: z.string().regex(/^[\w-]{43}$/), signature: z.string().max(128) });
export type KeyProof = z.infer<typeof keyProofSchema>;

export const claimSchema = z.object({
  secret: invitationSchema.shape.secret,
  hostname: z.string().max(255),
  /** A digest of what tells this host from its clones. */
  machine: z.string().regex(/^[0-9a-f]{64}$/),
  fresh: keyProofSchema,
  /** The key that the host has already: from an earlier run of the line, or from the image that it was made from. */
  earlier: keyProofSchema.optional(),
});
export type InviteClaim = z.infer<typeof claimSchema>;

export const admissionSchema = z.object({
  /** It has no grant: the host's key fetches that, once it is approved. */
  join: joinSchema.omit({ grant: true }),
  /** Which of the two keys is now the node's. */
  key: z.enum(["fresh", "earlier"]),
  pending: z.boolean(),
});
export type Admission = z.infer<typeof admissionSchema>;
