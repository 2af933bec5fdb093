import { z } from "zod";

/** The backup's SHA-256, in the reply that carries it. */
export const BACKUP_SHA_HEADER = "tugd-backup-sha256";

export const backupRequestSchema = z.strictObject({ without_key: z.boolean().default(false) });

export const reviewSchema = z.object({
  /** null when the hub was not started from a backup, or that has been accepted. */
  taken_at: z.number().nullable(),
  /** Nodes that have not checked in since the restore, so nothing is known of what they run. */
  silent_nodes: z.array(z.string()),
  differences: z.array(z.object({ env_id: z.string(), node_id: z.string(), stack: z.string(), detail: z.string() })),
  /** What the backup trusts. Any of these may have been revoked since. */
  trusted_nodes: z.array(z.string()),
  trusted_tokens: z.array(z.string()),
  notes: z.array(z.string()),
});
export type Review = z.infer<typeof reviewSchema>;

export const acceptSchema = z.strictObject({ allow_offline: z.boolean().default(false) });
export const acceptedSchema = z.object({ jump: z.number() });

export const rotationSchema = z.object({
  key_file: z.string(),
  old_key_file: z.string(),
  /** Other hubs may use the database, and each needs the new key. */
  shared: z.boolean(),
});
export type Rotation = z.output<typeof rotationSchema>;
