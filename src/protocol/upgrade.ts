import { z } from "zod";
import { idSchema, type UpgradeStatus } from "./checkin.ts";
import { packageManifestSchema, packageSchema } from "./packages.ts";
import { waitSchema } from "./rules.ts";

// Which version of tugd a node is to run. An agent loads this file only when it is asked to upgrade.

export const MAX_SIGNATURES = 16;

/** By a key that the hub does not hold, over a package's digest, version, architecture and build. */
export const packageSignatureSchema = z.object({
  public_key: z.string().regex(/^ed25519:[\w-]{43}$/),
  signature: z.base64url().max(128),
  /** The one newer version that the package may replace. */
  back_from: packageManifestSchema.shape.version.optional(),
});
export type PackageSignature = z.infer<typeof packageSignatureSchema>;

export const signedPackageSchema = packageSchema.extend({
  signatures: z.array(packageSignatureSchema).max(MAX_SIGNATURES),
});
export type SignedPackage = z.infer<typeof signedPackageSchema>;

/** The `upgrade` of a check-in's reply, from the node's wave until its rollout ends. */
export const upgradeSpecSchema = signedPackageSchema.extend({
  /** The rollout's. */
  id: idSchema,
  /** It gets a trial although it has failed one on this node. */
  retry: z.boolean().optional(),
  wait: waitSchema.optional(),
});
export type UpgradeSpec = z.infer<typeof upgradeSpecSchema>;

export function hasEnded(status: Pick<UpgradeStatus, "state"> | undefined): boolean {
  return status?.state === "succeeded" || status?.state === "failed";
}
