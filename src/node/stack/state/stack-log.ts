import type { Redactor } from "../../../core/redactor.ts";
import { tail } from "../../../core/text.ts";
import type { Clock } from "../../../platform/clock.ts";
import type { Disk } from "../../../platform/disk.ts";
import { type Log, logFrom } from "../../../platform/log.ts";
import type { StackPaths } from "./paths.ts";

const MAX_BYTES = 512 * 1024;

interface Sinks {
  readonly disk: Disk;
  readonly clock: Clock;
  readonly log: Log;
  readonly redactor: Redactor;
}

export interface StackLog extends Log {
  /** Waits for what was logged to be written, and keeps the file within its bound. */
  flush(): Promise<void>;
}

/** Logs to the node's log and, at every level, to the stack's own file. A disk that fails stops no work here. */
export function openStackLog({ disk, clock, log, redactor }: Sinks, paths: StackPaths, stack: string): StackLog {
  let written: Promise<void> = Promise.resolve();
  const then = (write: () => Promise<void>): Promise<void> => {
    written = written.then(write).catch(() => undefined);
    return written;
  };
  return {
    ...logFrom((level, message, fields) => {
      log[level](message, { ...fields, stack });
      const line = `${new Date(clock.now()).toISOString()} ${level} ${redactor.redact(message)}\n`;
      void then(() => disk.append(paths.log, line));
    }),
    flush: () =>
      then(async () => {
        if (((await disk.stat(paths.log))?.size ?? 0) <= MAX_BYTES) return;
        await disk.write(paths.log, await readStackLog(disk, paths, MAX_BYTES / 2));
      }),
  };
}

export async function readStackLog(disk: Disk, paths: StackPaths, maxBytes: number = MAX_BYTES): Promise<string> {
  return tail((await disk.read(paths.log).catch(() => undefined))?.toString() ?? "", maxBytes);
}
