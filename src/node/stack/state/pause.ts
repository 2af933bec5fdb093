import { z } from "zod";
import type { Disk } from "../../../platform/disk.ts";
import { type StoredFormat, writeStored } from "../../../platform/stored-file.ts";
import type { StackPaths } from "./paths.ts";

// A pause is a file of its own, and its presence is all that counts: no damage can lift it.

export const PAUSE: StoredFormat<{ since: string }> = { version: 1, schema: z.object({ since: z.string() }) };

export async function isPaused(disk: Disk, paths: StackPaths): Promise<boolean> {
  return (await disk.stat(paths.pause)) !== undefined;
}

export function recordPause(disk: Disk, paths: StackPaths, now: number): Promise<void> {
  return writeStored(disk, paths.pause, PAUSE, { since: new Date(now).toISOString() });
}

export async function liftPause(disk: Disk, paths: StackPaths): Promise<void> {
  await disk.remove(paths.pause);
  await disk.sync(paths.root);
}
