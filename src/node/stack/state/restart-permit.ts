import { dirname, join } from "node:path";
import { z } from "zod";
import { isFailure } from "../../../core/failure.ts";
import type { Disk } from "../../../platform/disk.ts";
import { peekStored, readStored, type StoredFormat, writeStored } from "../../../platform/stored-file.ts";
import { stackPaths } from "./paths.ts";

// The latch is the agent's leave to restart a stack without asking, and its promise to answer `running: true`
// for as long as it has that leave. It changes only under the stack lock, and lapses with the boot.

const latchSchema = z.object({ boot_id: z.string(), placed: z.boolean() });
export type Latch = z.infer<typeof latchSchema>;

export const LATCH: StoredFormat<Latch> = { version: 1, schema: latchSchema };

interface Host {
  readonly disk: Disk;
  readonly stateDir: string;
  readonly bootId: string;
}

function latchPath({ stateDir }: Host, stack: string): string {
  return join(stackPaths(stateDir, stack).root, "latch.json");
}

/** The latch of this boot. Fails if the file is damaged. */
export async function readLatch(host: Host, stack: string): Promise<Latch | undefined> {
  const latch = await peekStored(host.disk, latchPath(host, stack), LATCH);
  return latch?.boot_id === host.bootId ? latch : undefined;
}

/** A damaged latch gives no leave. */
export async function usableLatch(host: Host, stack: string): Promise<Latch | undefined> {
  try {
    return await readLatch(host, stack);
  } catch (error) {
    if (isFailure(error, "STATE_DAMAGED")) return undefined;
    throw error;
  }
}

/** Sets a damaged latch aside, and fails to name it. Until then the endpoint answers 503. Hold the stack lock. */
export async function checkLatch(host: Host, stack: string): Promise<void> {
  await readStored(host.disk, latchPath(host, stack), LATCH);
}

export function setLatch(host: Host, stack: string, placed: boolean): Promise<void> {
  return writeStored(host.disk, latchPath(host, stack), LATCH, { boot_id: host.bootId, placed });
}

export async function clearLatch(host: Host, stack: string): Promise<void> {
  const path = latchPath(host, stack);
  if (!(await host.disk.stat(path))) return;
  await host.disk.remove(path);
  await host.disk.sync(dirname(path));
}
