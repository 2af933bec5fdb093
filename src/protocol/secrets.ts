import { z } from "zod";
import { isContainedPath } from "./vault.ts";

// What an operator asks of the hub about secrets. No reply holds a value.

export const MAX_SECRET_BYTES = 256 * 1024;

const pathSchema = z
  .string()
  .max(512)
  .refine(isContainedPath, "write it like billing/api, with no empty, `.` or `..` parts and no backslash");

const keySchema = z
  .string()
  .max(256)
  .regex(/^(?!__proto__$)\P{Cc}+$/u, "that cannot be a key's name");

export const setSecretSchema = z.strictObject({
  path: pathSchema,
  key: keySchema.default("value"),
  value: z.string().refine((value) => !value.includes("\0"), "a value cannot hold NUL; encode it, as base64 for one"),
});

/** With none of `key`, `version` and `all_versions`, the latest version. */
export const deleteSecretSchema = z
  .strictObject({
    path: pathSchema,
    key: keySchema.optional(),
    version: z.coerce.number().int().positive().optional(),
    all_versions: z.stringbool().optional(),
  })
  .refine(
    (wish) => [wish.key, wish.version, wish.all_versions].filter(Boolean).length <= 1,
    "give only one of key, version and all_versions",
  );
export type DeleteSecretRequest = z.output<typeof deleteSecretSchema>;

export const secretChangeSchema = z.object({ env_id: z.string(), path: z.string(), version: z.number() });

export const secretListSchema = z.object({
  secrets: z.array(
    z.object({
      path: z.string(),
      version: z.number(),
      keys: z.array(z.string()),
      deleted: z.boolean(),
      updated_at: z.number(),
    }),
  ),
});

/** What `hub vault-setup` needs to know of a hub. */
export const vaultTrustSchema = z.object({
  public_key: z.string(),
  /** null with the built-in store. */
  vault: z
    .object({ addr: z.string(), mount: z.string(), kv_mount: z.string(), namespace: z.string().optional() })
    .nullable(),
  /** Why nodes would lose secrets that they read now, if the vault were made to hold them to their paths. */
  obstacles: z.array(z.string()).optional(),
});
export type VaultTrust = z.infer<typeof vaultTrustSchema>;

export const VAULT_SETUP_AGAIN = {
  fact: "The vault was set up by an earlier tugd, so each node can read all the secrets of its environment.",
  remedy: "Run `tugd hub vault-setup` again.",
} as const;
