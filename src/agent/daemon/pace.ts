import { backoffMs } from "../../core/duration.ts";
import type { Round } from "../check-in.ts";

const FIRST_RETRY_MS = 1000;
/** Below the idle limit of common proxies and load balancers. */
const MAX_WAIT_S = 50;
/** However eager hub and stacks are, no more check-ins than this go out within the window. */
const BURST = { count: 30, windowMs: 10_000 };

/** Decides when the daemon checks in next. */
export class Pace {
  readonly #random: () => number;
  #cursor: string | undefined;
  #misses = 0;
  #recentMs: number[] = [];

  constructor(random: () => number) {
    this.#random = random;
  }

  /** What the next check-in asks for. Without a cursor the hub answers at once. */
  poll(intervalS: number): { wait_s: number; cursor?: string | undefined } {
    return { wait_s: this.#cursor === undefined ? 0 : Math.min(intervalS, MAX_WAIT_S), cursor: this.#cursor };
  }

  /** Forgets the cursor, so that the next check-in is answered at once. */
  restart(): void {
    this.#cursor = undefined;
  }

  /** The pause after a round whose check-in took `tookMs`. */
  pauseMs(
    { instructions, failure }: Pick<Round, "instructions" | "failure">,
    tookMs: number,
    intervalS: number,
  ): number {
    const intervalMs = intervalS * 1000;
    const retryMs = (): number =>
      backoffMs(++this.#misses, { firstMs: FIRST_RETRY_MS, capMs: intervalMs }, this.#random);
    const { wait_s: askedS, cursor: sent } = this.poll(intervalS);
    this.#cursor = instructions?.cursor;
    // Spread out, or a fleet that was told the same Retry-After would come back at the same instant.
    if (failure) return (failure.retryAfterMs ?? 0) + retryMs();
    // No news and no wait: a hub that is shutting down, or a server that gives cursors and holds nothing.
    if (sent !== undefined && this.#cursor === sent && tookMs < (askedS * 1000) / 2) return retryMs();
    this.#misses = 0;
    return this.#cursor === undefined ? intervalMs * (0.75 + this.#random() / 2) : 0;
  }

  /** Counts a check-in that is about to go out, and gives the time for which it must be held back. */
  throttleMs(nowMs: number): number {
    const oldest = this.#recentMs.length < BURST.count ? undefined : this.#recentMs.shift();
    const waitMs = oldest === undefined ? 0 : Math.max(0, oldest + BURST.windowMs - nowMs);
    this.#recentMs.push(nowMs + waitMs);
    return waitMs;
  }
}
