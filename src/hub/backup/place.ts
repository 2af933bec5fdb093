import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { systemDisk } from "../../system/disk.ts";
import type { KeyPlace } from "../vault/keyring.ts";

/** Where a hub keeps all that it has. */
export interface HubPlace extends KeyPlace {
  readonly databaseUrl?: string | undefined;
}

const DATABASE_FILE = "hub.db";
const SCRATCH_PREFIX = ".backup-";

export function databaseOf({ dataDir, databaseUrl }: HubPlace): string {
  return databaseUrl ?? join(dataDir, DATABASE_FILE);
}

/** A private folder for the length of `work`: what passes through it holds the hub's keys. */
export async function withScratch<T>(parent: string, work: (folder: string) => Promise<T>): Promise<T> {
  const folder = join(parent, `${SCRATCH_PREFIX}${process.pid}-${randomBytes(4).toString("hex")}`);
  await systemDisk.makeFolder(folder);
  try {
    return await work(folder);
  } finally {
    await systemDisk.remove(folder);
  }
}

/** Removes what a killed backup or restore left behind. */
export async function removeScratch(parent: string): Promise<void> {
  for (const name of await systemDisk.list(parent)) {
    if (!name.startsWith(SCRATCH_PREFIX)) continue;
    const pid = Number.parseInt(name.slice(SCRATCH_PREFIX.length), 10);
    if (pid === process.pid || !(await systemDisk.stat(`/proc/${pid}`))) await systemDisk.remove(join(parent, name));
  }
}
