import { backoffMs } from "../../../core/duration.ts";
import type { Clock } from "../../../platform/clock.ts";
import type { Supervisor } from "../../../platform/systemd.ts";
import type { Round } from "../check-in.ts";

const FIRST_RETRY_MS = 1000;
/** Below the idle limit of common proxies and load balancers. */
const MAX_WAIT_S = 50;
/** However eager hub and stacks are, only so many check-ins go out at once, and further ones at this distance. */
const BURST = { count: 18, thenEveryMs: 333 };

/** Decides when the daemon checks in next. */
export class Pace {
  readonly #random: () => number;
  #cursor: string | undefined;
  #beganMs: number | undefined;
  #misses = 0;
  /** When the check-ins so far would have ended, had all kept that distance. */
  #evenMs = Number.NEGATIVE_INFINITY;

  constructor(random: () => number) {
    this.#random = random;
  }

  /**
   * What the next check-in asks for. Without a cursor the hub answers at once. A poll that replaces one that was
   * broken off waits only for the rest of its time, or a restless stack would keep every round from ending.
   */
  poll(nowMs: number, intervalS: number): { wait_s: number; cursor?: string | undefined } {
    this.#beganMs ??= nowMs;
    const leftS = Math.min(intervalS, MAX_WAIT_S) - (nowMs - this.#beganMs) / 1000;
    return { wait_s: this.#cursor === undefined ? 0 : Math.max(0, leftS), cursor: this.#cursor };
  }

  /** Forgets the cursor, so that the next check-in is answered at once. */
  restart(): void {
    this.#cursor = undefined;
  }

  /** The pause after a round whose check-in ended at `nowMs`. */
  pauseMs({ reply, failure }: Pick<Round, "reply" | "failure">, nowMs: number, intervalS: number): number {
    const intervalMs = intervalS * 1000;
    const retryMs = (): number =>
      backoffMs(++this.#misses, { firstMs: FIRST_RETRY_MS, capMs: intervalMs }, this.#random);
    const { wait_s: leftS, cursor: sent } = this.poll(nowMs, intervalS);
    const early = leftS > Math.min(intervalS, MAX_WAIT_S) / 2;
    this.#beganMs = undefined;
    this.#cursor = reply?.cursor;
    // Spread out, or a fleet that was told the same Retry-After would come back at the same instant.
    if (failure) return (failure.retryAfterMs ?? 0) + retryMs();
    // No news and no wait: a hub that is shutting down, or a server that gives cursors and holds nothing.
    if (early && this.#cursor === sent) return retryMs();
    this.#misses = 0;
    return this.#cursor === undefined ? intervalMs * (0.75 + this.#random() / 2) : 0;
  }

  /** Counts a check-in that is about to go out, and gives the time for which it must be held back. */
  throttleMs(nowMs: number): number {
    this.#evenMs = Math.max(this.#evenMs, nowMs) + BURST.thenEveryMs;
    return Math.max(0, this.#evenMs - nowMs - BURST.count * BURST.thenEveryMs);
  }
}

/** Feeds systemd's watchdog only while the loop keeps its word: before each step, it says how long that can take. */
export class Watchdog {
  readonly #clock: Clock;
  #deadlineMs = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  expectProgressWithin(ms: number): void {
    this.#deadlineMs = this.#clock.elapsed() + ms;
  }

  async feed(supervisor: Supervisor, signal: AbortSignal): Promise<void> {
    while (supervisor.feedEveryMs !== undefined && !signal.aborted) {
      if (this.#clock.elapsed() <= this.#deadlineMs) await supervisor.feed();
      await this.#clock.sleep(supervisor.feedEveryMs, signal).catch(() => undefined);
    }
  }
}
