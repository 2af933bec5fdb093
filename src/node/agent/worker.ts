import type { Clock } from "../../platform/clock.ts";
import type { View } from "../stack/observe.ts";
import { asksTheSame, type Spec } from "../stack/spec.ts";

/** One change to a container makes a burst of events, and a crash loop makes them without end. */
const WAKE_DELAY_MS = 500;

export interface Request {
  /** It follows a check-in, rather than an event or a due retry. */
  readonly polled: boolean;
  /** What that check-in observed, if it is recent. */
  readonly view?: View | undefined;
}

export interface Pass extends Request {
  readonly spec: Spec;
  readonly supersede: AbortSignal;
}

/** Reconciles one stack, one pass at a time. Specs that arrive during a pass collapse into the latest. */
export class StackWorker {
  readonly #clock: Clock;
  readonly #work: (pass: Pass) => Promise<void>;
  #spec: Spec;
  #next: Request | undefined;
  #current: { spec: Spec; supersede: AbortController } | undefined;
  #alarm: { atMs: number; cancel: AbortController } | undefined;
  #running: Promise<void> | undefined;
  #stopped = false;

  /** `work` must not throw. */
  constructor(spec: Spec, clock: Clock, work: (pass: Pass) => Promise<void>) {
    this.#spec = spec;
    this.#clock = clock;
    this.#work = work;
  }

  get spec(): Spec {
    return this.#spec;
  }

  /** Resolves when it has nothing left to do. `undefined` if that is so now. */
  get running(): Promise<void> | undefined {
    return this.#running;
  }

  /** Tells whether the spec is another than before. */
  assign(spec: Spec): boolean {
    const isNew = JSON.stringify(spec) !== JSON.stringify(this.#spec);
    this.#spec = spec;
    // A hub that asks for nothing, or does not answer, ends no work.
    const asks = spec.fresh && spec.revision !== null;
    if (asks && this.#current && !asksTheSame(spec, this.#current.spec)) this.#current.supersede.abort();
    return isNew;
  }

  request({ polled, view }: Request): void {
    if (this.#stopped) return;
    // The pass that is under way outdates the view.
    this.#next = { polled: polled || this.#next?.polled === true, view: this.#running ? undefined : view };
    this.#running ??= this.#run();
  }

  /** Asks for a pass after a while, unless one is asked for sooner. */
  wake(inMs = 0): void {
    const delayMs = Math.max(inMs, WAKE_DELAY_MS);
    const atMs = this.#clock.elapsed() + delayMs;
    if (this.#stopped || (this.#alarm && this.#alarm.atMs <= atMs)) return;
    this.#alarm?.cancel.abort();
    const alarm = { atMs, cancel: new AbortController() };
    this.#alarm = alarm;
    const ring = (): void => {
      if (this.#alarm === alarm) this.#alarm = undefined;
      this.request({ polled: false });
    };
    this.#clock.sleep(delayMs, alarm.cancel.signal).then(ring, () => undefined);
  }

  /** Resolves when the pass that is under way has ended. No other follows. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#alarm?.cancel.abort();
    await this.#running;
  }

  async #run(): Promise<void> {
    while (this.#next && !this.#stopped) {
      const request = this.#next;
      const spec = this.#spec;
      const supersede = new AbortController();
      this.#next = undefined;
      this.#current = { spec, supersede };
      await this.#work({ ...request, spec, supersede: supersede.signal });
      this.#current = undefined;
    }
    this.#running = undefined;
  }
}
