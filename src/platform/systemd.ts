import { messageOf } from "../core/failure.ts";
import type { Log } from "./log.ts";
import { runProcess } from "./run-process.ts";

/** Whoever started the daemon and watches over it. None of these calls fails. */
export interface Supervisor {
  ready(status: string): Promise<void>;
  status(text: string): Promise<void>;
  /** How often the watchdog should be fed; `undefined` when there is none. */
  readonly feedEveryMs: number | undefined;
  feed(): Promise<void>;
}

const NOTIFY_TIMEOUT_MS = 10_000;
const MAX_STATUS_LENGTH = 200;
const FEEDS_PER_TIMEOUT = 4;

/** Outside systemd, this does nothing. */
export function systemdSupervisor(log: Log): Supervisor {
  const { NOTIFY_SOCKET, WATCHDOG_USEC, WATCHDOG_PID, PATH = "/usr/bin:/bin" } = process.env;
  const watched = NOTIFY_SOCKET && Number(WATCHDOG_USEC) > 0 && Number(WATCHDOG_PID ?? process.pid) === process.pid;
  const complain = (error: unknown): void => log.warn(`systemd-notify failed: ${messageOf(error)}`);
  let shown: string | undefined;
  let sending = Promise.resolve();

  function notify(text: string, ready: boolean): Promise<void> {
    // A line break would start another assignment in the message.
    const status = text.replace(/[\s\p{Cc}]+/gu, " ").slice(0, MAX_STATUS_LENGTH);
    if (!NOTIFY_SOCKET || (status === shown && !ready)) return sending;
    shown = status;
    sending = sending
      .then(async () => void (await (await import("systemd-notify")).default({ ready, status })))
      .catch(complain);
    return sending;
  }

  return {
    ready: (status) => notify(status, true),
    status: (text) => notify(text, false),
    feedEveryMs: watched ? Number(WATCHDOG_USEC) / 1000 / FEEDS_PER_TIMEOUT : undefined,
    // The package sends only ready and status.
    async feed() {
      const env = { PATH, NOTIFY_SOCKET: NOTIFY_SOCKET ?? "" };
      const result = await runProcess({ argv: ["systemd-notify", "WATCHDOG=1"], env, timeoutMs: NOTIFY_TIMEOUT_MS });
      if (!result.ok) complain(result.stderr);
    },
  };
}
