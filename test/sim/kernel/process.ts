import { Redactor } from "../../../src/core/redactor.ts";
import type { Clock } from "../../../src/platform/clock.ts";
import { createLog } from "../../../src/platform/log.ts";
import { EPOCH_MS } from "./scheduler.ts";
import type { World } from "./world.ts";

export const never = () => new Promise<never>(() => {});

export interface Machine {
  readonly name: string;
  readonly world: World;
  /** How far its wall clock is ahead. */
  skewMs: number;
}

export function wallMs({ world, skewMs }: Machine) {
  return EPOCH_MS + world.nowMs + skewMs;
}

/** Once it has ended, nothing that it waits for or asks for ever answers, so none of its `finally` blocks run. */
export class Process {
  alive = true;
  readonly world: World;
  readonly redactor = new Redactor();
  readonly #onExit = new Set<() => void>();

  constructor(readonly machine: Machine) {
    this.world = machine.world;
  }

  readonly log = createLog({
    redactor: this.redactor,
    format: "lines",
    level: "info",
    write: (line) => {
      if (!this.alive) return;
      this.world.onText(`the log of ${this.machine.name}`, line);
      this.world.trace(this.machine.name, line.trimEnd());
    },
  });

  readonly clock: Clock = {
    now: () => wallMs(this.machine),
    elapsed: () => this.world.nowMs,
    sleep: (ms, signal) =>
      new Promise((resolve, reject) => {
        if (!this.alive) return;
        if (signal?.aborted) return reject(abortError());
        const abort = () => {
          cancel();
          if (this.alive) reject(abortError());
        };
        const cancel = this.world.scheduler.after(ms, () => {
          signal?.removeEventListener("abort", abort);
          if (this.alive) resolve();
        });
        signal?.addEventListener("abort", abort, { once: true });
      }),
  };

  /** A system call that takes effect at once. */
  now<T>(effect: () => T | Promise<T>): Promise<T> {
    if (!this.alive) return never();
    try {
      const result = effect();
      return this.alive ? Promise.resolve(result) : never();
    } catch (error) {
      return this.alive ? Promise.reject(error) : never();
    }
  }

  /** One that takes effect in a step of its own. */
  async soon<T>(usualMs: number, effect: () => T | Promise<T>): Promise<T> {
    if (!this.alive) return never();
    await this.world.scheduler.sleep(this.world.latencyMs(usualMs));
    return this.now(effect);
  }

  /** Gives the function that forgets it again. */
  onExit(listener: () => void) {
    this.#onExit.add(listener);
    return () => void this.#onExit.delete(listener);
  }

  exit() {
    if (!this.alive) return;
    this.alive = false;
    for (const listener of [...this.#onExit]) listener();
  }
}

export function abortError() {
  return Object.assign(new Error("The operation was aborted"), { name: "AbortError", code: "ABORT_ERR" });
}
