import { join } from "node:path";
import { z } from "zod";
import { isFailure } from "../../../core/failure.ts";
import type { Disk } from "../../../platform/disk.ts";
import { peekStored, readStored, type StoredFormat, writeStored } from "../../../platform/stored-file.ts";
import { anchorSchema, receiptSchema } from "../../../protocol/rollouts/log.ts";
import { releaseIdSchema } from "./journal.ts";
import type { StackPaths } from "./paths.ts";

const installationSchema = z.object({
  receipt: receiptSchema,
  /** The release that the runtime stands for; null for a witness. One that is staged again has another id. */
  release: releaseIdSchema.nullable(),
  written_at: z.string(),
  /** Where the hub recorded the receipt; null until it has answered. */
  anchor: anchorSchema.nullable(),
});

/** An installation receipt, as its node keeps it. It lies outside every release, so pruning never takes it. */
export type Installation = z.infer<typeof installationSchema>;

export const INSTALLATION: StoredFormat<Installation> = { version: 1, schema: installationSchema };
const PREFIX = "installation.";

/** Hold the stack lock. */
export async function writeInstallation(disk: Disk, paths: StackPaths, installation: Installation): Promise<void> {
  const { operation, round, runtime_id } = installation.receipt;
  if (!(await disk.stat(paths.receipts))) {
    await disk.makeFolder(paths.receipts);
    await disk.sync(paths.root);
  }
  await writeStored(
    disk,
    join(paths.receipts, `${PREFIX}${operation}.${round}.${runtime_id}.json`),
    INSTALLATION,
    installation,
  );
}

async function filesOf(disk: Disk, paths: StackPaths, prefix: string): Promise<string[]> {
  const names = (await disk.list(paths.receipts)).filter((name) => name.startsWith(prefix) && name.endsWith(".json"));
  return names.map((name) => join(paths.receipts, name));
}

/** One operation's receipts. Hold the stack lock: a damaged one is set aside, and named by the failure. */
export async function readInstallations(disk: Disk, paths: StackPaths, operation: string): Promise<Installation[]> {
  const found: Installation[] = [];
  for (const path of await filesOf(disk, paths, `${PREFIX}${operation}.`)) {
    const installation = await readStored(disk, path, INSTALLATION);
    if (installation) found.push(installation);
  }
  return found;
}

/** All of a stack's receipts, oldest first, and the paths of the damaged ones. It changes nothing. */
export async function listInstallations(
  disk: Disk,
  paths: StackPaths,
): Promise<{ sound: Installation[]; damaged: string[] }> {
  const sound: Installation[] = [];
  const damaged: string[] = [];
  for (const path of await filesOf(disk, paths, PREFIX)) {
    try {
      const installation = await peekStored(disk, path, INSTALLATION);
      if (installation) sound.push(installation);
    } catch (error) {
      if (!isFailure(error, "STATE_DAMAGED")) throw error;
      damaged.push(path);
    }
  }
  return { sound: sound.sort((a, b) => a.written_at.localeCompare(b.written_at)), damaged };
}
