import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { z } from "zod";
import type { Disk } from "../../../platform/disk.ts";
import { peekStored, readStored, type StoredFormat, writeStored } from "../../../platform/stored-file.ts";

// Outlives every enrolment, so the hub can tell a host that enrols again from another that takes its name.

export const HOST_ID: StoredFormat<{ id: string }> = { version: 1, schema: z.object({ id: z.uuid() }) };

export async function readHostId(disk: Disk, stateDir: string): Promise<string | undefined> {
  return (await peekStored(disk, join(stateDir, "host-id.json"), HOST_ID))?.id;
}

export async function ensureHostId(disk: Disk, stateDir: string): Promise<void> {
  const path = join(stateDir, "host-id.json");
  if (!(await readStored(disk, path, HOST_ID))) await writeStored(disk, path, HOST_ID, { id: randomUUID() });
}
