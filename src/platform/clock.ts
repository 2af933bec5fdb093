import { setTimeout as delay } from "node:timers/promises";

export interface Clock {
  /** Wall time in milliseconds since the epoch. It can jump; use it only for what is stored or compared across hosts. */
  now(): number;
  /** Milliseconds that only ever rise, for deadlines within this process. */
  elapsed(): number;
  /** Rejects with an `AbortError` when `signal` fires. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => Number(process.hrtime.bigint() / 1_000_000n),
  sleep: (ms, signal) => delay(Math.max(0, ms), undefined, { signal }),
};

/** Hubs may differ by this much. A time further ahead was written by a clock that has since been set back. */
export const CLOCK_SLACK_MS = 60_000;
