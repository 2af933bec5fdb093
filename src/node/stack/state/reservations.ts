import { join } from "node:path";
import { z } from "zod";
import { isFailure } from "../../../core/failure.ts";
import type { Disk } from "../../../platform/disk.ts";
import type { ShortLock } from "../../../platform/locks.ts";
import type { Log } from "../../../platform/log.ts";
import { peekStored, readStored, type StoredFormat, writeStored } from "../../../platform/stored-file.ts";

const entrySchema = z.object({
  service: z.string(),
  /** `asking` is written before the request, `held` after its reply, and `releasing` until a release is confirmed. */
  state: z.enum(["asking", "held", "releasing"]),
  /** null until a reply has brought it. */
  token: z.string().nullable(),
  stop_revision: z.number().nullable(),
  boot_id: z.string(),
  pid: z.number(),
  since: z.string(),
});
export type MirrorEntry = z.infer<typeof entrySchema>;

export const MIRROR: StoredFormat<{ reservations: MirrorEntry[] }> = {
  version: 1,
  schema: z.object({ reservations: z.array(entrySchema) }),
};

/** What this node believes that it has reserved. A stack's entry changes only under its stack lock. */
export interface Mirror {
  /** A damaged file is set aside: the authority's own list stands in for it. */
  read(): Promise<MirrorEntry[]>;
  set(service: string, entry: MirrorEntry | undefined): Promise<void>;
}

function mirrorPath(stateDir: string): string {
  return join(stateDir, "reservations.json");
}

/** Changes nothing, and fails if the file is damaged. */
export async function peekMirror(disk: Disk, stateDir: string): Promise<MirrorEntry[]> {
  return (await peekStored(disk, mirrorPath(stateDir), MIRROR))?.reservations ?? [];
}

export function openMirror(host: { disk: Disk; stateDir: string; log: Log }, lock: ShortLock): Mirror {
  const { disk, stateDir, log } = host;
  const path = mirrorPath(stateDir);
  const readLocked = async (): Promise<MirrorEntry[]> => {
    try {
      return (await readStored(disk, path, MIRROR))?.reservations ?? [];
    } catch (error) {
      if (!isFailure(error, "STATE_DAMAGED")) throw error;
      log.warn(error.message);
      return [];
    }
  };
  return {
    read: () => peekMirror(disk, stateDir).catch(() => lock(path, readLocked)),
    set: (service, entry) =>
      lock(path, async () => {
        const others = (await readLocked()).filter((held) => held.service !== service);
        await writeStored(disk, path, MIRROR, { reservations: entry ? [...others, entry] : others });
      }),
  };
}
