import { z } from "zod";

export const secretEntrySchema = z.object({
  var: z.string(),
  path: z.string(),
  key: z.string().default("value"),
  version: z.number().int().positive().nullish(),
});
export type SecretEntry = z.output<typeof secretEntrySchema>;

/** `bundle.json`. */
export const manifestSchema = z.object({
  format: z.number().int(),
  renderer: z.string(),
  stack: z.string(),
  env_id: z.string().nullish(),
  entries: z.array(secretEntrySchema).default([]),
  vars: z.array(z.string()).default([]),
  /** From `publish --var`. */
  values: z.record(z.string(), z.string()).default({}),
  jobs: z.array(z.string()).default([]),
  job_timeout_s: z.number().positive().default(600),
  /** Relative paths without a leading `./`. */
  data: z.array(z.string()).default([]),
  /** `service` or `service:/path/in/container`: mounts whose data may be left behind. */
  data_moved: z.array(z.string()).default([]),
  compose_files: z.array(z.string()).default([]),
  profiles: z.array(z.string()).default([]),
  /** By registry host. Each field is plain text or `${NAME}` of a secret; a password must be the latter. */
  registries: z.record(z.string(), z.object({ username: z.string(), password: z.string() })).default({}),
  /** Services that are never repaired. */
  no_heal: z.array(z.string()).default([]),
  on_secret_change: z.enum(["auto", "manual"]).optional(),
  allow_privileged: z.boolean().default(false),
  allow_rollback: z.boolean().default(false),
  auto_rollback: z.boolean().default(true),
  disk_need_bytes: z.number().nonnegative().default(0),
  healthy_timeout_s: z.number().positive().default(120),
  settle_s: z.number().nonnegative().default(5),
});
export type Manifest = z.output<typeof manifestSchema>;
