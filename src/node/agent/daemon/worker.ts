import type { Clock } from "../../../platform/clock.ts";
import type { Order, StackResult } from "../../stack/spec.ts";
import type { Assignment } from "../assignments.ts";

/** One change to a container makes a burst of events, and a crash loop makes them without end. */
const WAKE_DELAY_MS = 500;

export interface Turn {
  readonly assignment: Assignment;
  /** It follows a check-in, rather than an event or a due retry. */
  readonly polled: boolean;
  readonly supersede: AbortSignal;
}

/** Gives one stack its turns, one at a time. Orders that arrive during a turn collapse into the latest. */
export class StackWorker {
  readonly #clock: Clock;
  readonly #take: (turn: Turn) => Promise<StackResult | undefined>;
  #assignment: Assignment;
  #next: { polled: boolean } | undefined;
  #current: { order: Order; supersede: AbortController } | undefined;
  #alarm: { atMs: number; cancel: AbortController } | undefined;
  #lastRound: { atMs: number; gist: string | undefined } | undefined;
  #running: Promise<void> | undefined;
  #stopped = false;

  /** `take` must not throw. */
  constructor(assignment: Assignment, clock: Clock, take: (turn: Turn) => Promise<StackResult | undefined>) {
    this.#assignment = assignment;
    this.#clock = clock;
    this.#take = take;
  }

  get busy(): boolean {
    return this.#running !== undefined;
  }

  /** A stack that is only to be kept, as before, gets no turn if a round gave it one within `restMs`. */
  assign(assignment: Assignment, restMs = 0): void {
    const nowMs = this.#clock.elapsed();
    const gist = keepingGist(assignment);
    this.#assignment = assignment;
    if (gist && gist === this.#lastRound?.gist && nowMs - this.#lastRound.atMs < restMs) return;
    this.#lastRound = { atMs: nowMs, gist };
    if (this.#current && supersedes(assignment.order, this.#current.order)) this.#current.supersede.abort();
    this.#request(true);
  }

  /** Something happened to one of its containers. */
  wake(): void {
    this.#wakeIn(WAKE_DELAY_MS);
  }

  /** Resolves when the turn that is under way has ended. No other follows. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#alarm?.cancel.abort();
    await this.#running;
  }

  #request(polled: boolean): void {
    if (this.#stopped) return;
    this.#next = { polled: polled || this.#next?.polled === true };
    this.#running ??= this.#run();
  }

  async #run(): Promise<void> {
    while (this.#next && !this.#stopped) {
      const { polled } = this.#next;
      const assignment = this.#assignment;
      const supersede = new AbortController();
      this.#next = undefined;
      this.#current = { order: assignment.order, supersede };
      const outcome = await this.#take({ assignment, polled, supersede: supersede.signal });
      this.#current = undefined;
      this.#settle(assignment, outcome);
    }
    this.#running = undefined;
  }

  #settle(assignment: Assignment, outcome: StackResult | undefined): void {
    if (outcome?.dueInMs !== undefined) this.#wakeIn(Math.max(outcome.dueInMs, WAKE_DELAY_MS));
    if (this.#assignment !== assignment) return;
    // Only the hub repeats a `down`: an event must not, for the stack may have been applied by hand since.
    if (outcome?.result === "down") this.#assignment = { ...assignment, order: { kind: "keep" } };
    else if (outcome?.result === "applied") this.#assignment = { ...assignment, deploys: false };
  }

  #wakeIn(delayMs: number): void {
    const atMs = this.#clock.elapsed() + delayMs;
    if (this.#stopped || (this.#alarm && this.#alarm.atMs <= atMs)) return;
    this.#alarm?.cancel.abort();
    const alarm = { atMs, cancel: new AbortController() };
    this.#alarm = alarm;
    const ring = (): void => {
      if (this.#alarm === alarm) this.#alarm = undefined;
      this.#request(false);
    };
    this.#clock.sleep(delayMs, alarm.cancel.signal).then(ring, () => undefined);
  }
}

/** All that can differ between two orders to keep a stack; `undefined` for any that asks for more. */
function keepingGist({ order, seat, directed, holdsNothing }: Assignment): string | undefined {
  return order.kind === "keep" && !seat
    ? JSON.stringify([order.frozen, order.acceptLoss, directed, holdsNothing])
    : undefined;
}

/** `keep` supersedes nothing: it is also the order when the hub is silent. */
function supersedes(next: Order, current: Order): boolean {
  if (next.kind === "keep") return false;
  if (next.kind === "down" || current.kind !== "apply") return next.kind !== current.kind;
  return next.target.sha !== current.target.sha || next.target.generation !== current.target.generation;
}
