import { z } from "zod";
import { shellWord } from "../core/shell.ts";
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

const secretValueSchema = z.strictObject({
  path: pathSchema,
  key: keySchema.default("value"),
  value: z.string().refine((value) => !value.includes("\0"), "a value cannot hold NUL; encode it, as base64 for one"),
});

export const setSecretSchema = secretValueSchema.extend({
  /** The secret's latest version as the caller saw it, or 0 for none. The request is refused if it has another. */
  if_version: z.number().int().nonnegative().optional(),
  /** Gives the reply, or the refusal, and stores nothing. */
  dry_run: z.boolean().optional(),
});

export const importSecretsSchema = z.strictObject({ values: z.array(secretValueSchema).min(1).max(1000) });

/** Without `to`, the newest version with other values than the latest. */
export const rollbackSecretSchema = z.strictObject({ path: pathSchema, to: z.number().int().positive().optional() });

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

/** Without `version`, the latest. */
export const undeleteSecretSchema = z.strictObject({
  path: pathSchema,
  version: z.number().int().positive().optional(),
});

/** The stacks that name a secret. */
const usedBy = z.array(z.string()).default([]);

export const secretChangeSchema = z.object({
  env_id: z.string(),
  path: z.string(),
  version: z.number(),
  used_by: usedBy,
});
export type SecretChange = z.infer<typeof secretChangeSchema>;

export const secretRolledBackSchema = secretChangeSchema.extend({ to: z.number() });

export const importedSecretsSchema = z.object({
  env_id: z.string(),
  /** `changed` has the keys that got a new value. */
  secrets: z.array(z.object({ path: z.string(), version: z.number(), changed: z.array(z.string()), used_by: usedBy })),
});

export const secretListSchema = z.object({
  secrets: z.array(
    z.object({
      path: z.string(),
      version: z.number(),
      keys: z.array(z.string()),
      deleted: z.boolean(),
      updated_at: z.number(),
      used_by: usedBy,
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

/** The command that gives a bundle's secret its value. */
export function setCommand({ path, key }: { readonly path: string; readonly key: string }, envId: string): string {
  const flags = `--env ${envId}${key === "value" ? "" : ` --key ${shellWord(key)}`}`;
  return `tugd secret set ${path.startsWith("-") ? `${flags} -- ${shellWord(path)}` : `${shellWord(path)} ${flags}`}`;
}
