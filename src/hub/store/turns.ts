import { Failure } from "../../core/failure.ts";

export const LOCK_TIMEOUT_MS = 30_000;

/** First come, first served, one at a time. */
export class Turns {
  #taken = false;
  readonly #waiting = new Set<() => void>();

  /** Gives the function that ends the turn. */
  async take(): Promise<() => void> {
    if (this.#taken) await this.#wait();
    this.#taken = true;
    return () => this.#pass();
  }

  #wait(): Promise<void> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        this.#waiting.delete(begin);
        reject(new Failure("HUB_UNAVAILABLE", "The hub's database is busy.", { remedy: "Try again shortly." }));
      }, LOCK_TIMEOUT_MS);
      const begin = (): void => {
        clearTimeout(timer);
        resolve();
      };
      this.#waiting.add(begin);
    });
  }

  #pass(): void {
    const [next] = this.#waiting;
    this.#taken = next !== undefined;
    if (next && this.#waiting.delete(next)) next();
  }
}
