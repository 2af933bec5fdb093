import { hash } from "node:crypto";
import { Random } from "./random.ts";
import { Scheduler } from "./scheduler.ts";
import type { Steering } from "./steering.ts";

export class Violation extends Error {
  constructor(
    readonly invariant: string,
    detail: string,
  ) {
    super(detail);
  }
}

/** What all parts of one run share. */
export class World {
  readonly scheduler = new Scheduler();
  readonly random: Random;
  /** How often each fault and each path of interest came up. */
  readonly counts: Record<string, number> = {};
  /** The chance that an operation takes seconds in place of milliseconds. */
  stallChance = 0;
  /** Whether to crash here. `site` names the kind of write, and the moment within it. */
  crashesAt: (site: string) => boolean = () => false;
  /** Sees all text that leaves a process, other than into a node's files. */
  onText: (place: string, text: string | Buffer) => void = () => {};
  onTrace: (who: string, text: string) => void = () => {};
  violation: Violation | undefined;
  #history = "";

  constructor(
    seed: number,
    private readonly print?: (line: string) => void,
    readonly steering: Steering = {},
  ) {
    this.random = new Random(seed);
  }

  get nowMs() {
    return this.scheduler.nowMs;
  }

  count(name: string, times = 1) {
    this.counts[name] = (this.counts[name] ?? 0) + times;
  }

  trace(who: string, text: string) {
    this.#history += `${this.nowMs} ${who} ${text}\n`;
    this.print?.(`${(this.nowMs / 1000).toFixed(3).padStart(8)} ${who.padEnd(9)} ${text}`);
    this.onTrace(who, text);
  }

  /** Equal for two runs only if the same things happened at the same times. */
  digest() {
    return hash("sha256", this.#history).slice(0, 16);
  }

  /** Recorded and not thrown, so that the code under test cannot catch it. */
  violate(invariant: string, detail: string) {
    this.violation ??= new Violation(invariant, detail);
  }

  latencyMs(usualMs: number) {
    if (!this.random.chance(this.stallChance)) return this.random.between(1, usualMs);
    this.count("fault: stall");
    return this.random.between(200, 6000);
  }
}
