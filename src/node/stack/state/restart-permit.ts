import { dirname, join } from "node:path";
import { z } from "zod";
import { isFailure } from "../../../core/failure.ts";
import type { Disk } from "../../../platform/disk.ts";
import { peekStored, readStored, type StoredFormat, writeStored } from "../../../platform/stored-file.ts";
import { stackPaths } from "./paths.ts";

// The restart permit is the agent's leave to restart a stack without asking, and its promise to answer `running: true`
// for as long as it has that leave. It changes only under the stack lock, and lapses with the boot.

const permitSchema = z.object({ boot_id: z.string(), placed: z.boolean() });
export type RestartPermit = z.infer<typeof permitSchema>;

export const RESTART_PERMIT: StoredFormat<RestartPermit> = { version: 1, schema: permitSchema };

interface Host {
  readonly disk: Disk;
  readonly stateDir: string;
  readonly bootId: string;
}

function permitPath({ stateDir }: Host, stack: string): string {
  return join(stackPaths(stateDir, stack).root, "latch.json");
}

/** The restart permit of this boot. Fails if the file is damaged. */
export async function readPermit(host: Host, stack: string): Promise<RestartPermit | undefined> {
  const permit = await peekStored(host.disk, permitPath(host, stack), RESTART_PERMIT);
  return permit?.boot_id === host.bootId ? permit : undefined;
}

/** A damaged restart permit gives no leave. */
export async function usablePermit(host: Host, stack: string): Promise<RestartPermit | undefined> {
  try {
    return await readPermit(host, stack);
  } catch (error) {
    if (isFailure(error, "STATE_DAMAGED")) return undefined;
    throw error;
  }
}

/** Sets a damaged restart permit aside, and fails to name it. Until then the endpoint answers 503. Hold the stack lock. */
export async function checkPermit(host: Host, stack: string): Promise<void> {
  await readStored(host.disk, permitPath(host, stack), RESTART_PERMIT);
}

export function grantPermit(host: Host, stack: string, placed: boolean): Promise<void> {
  return writeStored(host.disk, permitPath(host, stack), RESTART_PERMIT, { boot_id: host.bootId, placed });
}

export async function clearPermit(host: Host, stack: string): Promise<void> {
  const path = permitPath(host, stack);
  if (!(await host.disk.stat(path))) return;
  await host.disk.remove(path);
  await host.disk.sync(dirname(path));
}
