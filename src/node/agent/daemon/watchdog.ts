import type { Clock } from "../../../platform/clock.ts";
import type { Supervisor } from "../../../platform/systemd.ts";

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
