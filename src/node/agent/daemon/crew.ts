import { toFailure } from "../../../core/failure.ts";
import type { StackResult } from "../../stack/spec.ts";
import { keepLooking } from "../../stack/steps/meanwhile.ts";
import type { Agent } from "../agent.ts";
import { type Assignment, undirected } from "../assignments.ts";
import { createLanes, type Lanes, laneOf } from "../lanes.ts";
import { logFailure, logOutcome } from "../narrate.ts";
import { reportTurn, takeTurn } from "../turn.ts";
import { type SingleFile, singleFile } from "./single-file.ts";
import { StackWorker, type Turn } from "./worker.ts";

export interface CrewOptions {
  /** The agent under the latest config. */
  agent(): Agent;
  hubAnswers(): boolean;
  /** A stack is no longer as the last check-in described it. */
  onChange(): void;
  readonly signal: AbortSignal;
}

/** The daemon's stacks, each with its worker. */
export class Crew {
  readonly #options: CrewOptions;
  readonly #inLane: Lanes;
  readonly #inFile: SingleFile;
  readonly #workers = new Map<string, StackWorker>();
  readonly #latest = new Map<string, Pick<StackResult, "result"> & { gist: string }>();
  #undelivered: string | undefined;

  constructor(options: CrewOptions) {
    this.#options = options;
    this.#inLane = createLanes(() => options.agent().node.config.max_parallel_stacks);
    this.#inFile = singleFile(options.agent().node.clock);
  }

  /** Takes a round's assignments, which cover every stack that there is. */
  assignAll(assignments: readonly Assignment[], restMs: number): void {
    const names = new Set(assignments.map(({ stack }) => stack));
    for (const [stack, worker] of this.#workers) {
      if (names.has(stack) || worker.busy) continue;
      void worker.stop();
      this.#workers.delete(stack);
      this.#latest.delete(stack);
    }
    for (const assignment of assignments) this.#workerFor(assignment).assign(assignment, restMs);
  }

  /** False for a stack that no round has named. */
  wake(stack: string): boolean {
    this.#workers.get(stack)?.wake();
    return this.#workers.has(stack);
  }

  /** Looks after a stack until a round names it. */
  add(stack: string): void {
    if (!this.#options.signal.aborted) this.#workerFor(undirected(stack)).wake();
  }

  wakeAll(): void {
    for (const worker of this.#workers.values()) worker.wake();
  }

  /** Such as `3 applied, 1 failed`. */
  summary(): string {
    const counts = new Map<string, number>();
    for (const { result } of this.#latest.values()) counts.set(result, (counts.get(result) ?? 0) + 1);
    const parts = [...counts].map(([result, count]) => `${count} ${result}`);
    return parts.sort().join(", ") || "no stacks";
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#workers.values()].map((worker) => worker.stop()));
  }

  #workerFor(assignment: Assignment): StackWorker {
    const { node } = this.#options.agent();
    const take = (turn: Turn): Promise<StackResult | undefined> =>
      this.#queue(turn).catch((error) => void logFailure(node, toFailure(error)));
    const worker = this.#workers.get(assignment.stack) ?? new StackWorker(assignment, node.clock, take);
    this.#workers.set(assignment.stack, worker);
    return worker;
  }

  /** A stack whose deploy waits behind slow ones is kept running in the meantime. */
  async #queue(turn: Turn): Promise<StackResult | undefined> {
    const { signal } = this.#options;
    const { node } = this.#options.agent();
    const lane = await laneOf(node, turn.assignment);
    if (!lane.deploys) return this.#inLane(lane, () => this.#take(turn, signal));
    const upkeep = { ...turn, assignment: undirected(turn.assignment.stack), polled: false };
    const stopLooking = keepLooking(node.clock, signal, (until) =>
      this.#take(upkeep, until).catch((error) => logFailure(node, toFailure(error))),
    );
    return this.#inLane(lane, () => stopLooking().then(() => this.#take(turn, signal)));
  }

  async #take({ assignment, polled, supersede }: Turn, signal: AbortSignal): Promise<StackResult | undefined> {
    const { hubAnswers, onChange } = this.#options;
    // Either may have fired while the turn waited in its lane.
    if (signal.aborted || supersede.aborted) return undefined;
    const agent = this.#options.agent();
    const turn = await takeTurn(agent, assignment, { signal, supersede });
    const { outcome, isEvent } = turn;
    const isNews = this.#note(outcome) || isEvent;
    if (isNews) logOutcome(agent.node, outcome);
    // Events can come thick and fast, so between check-ins the hub hears only of changes.
    if (hubAnswers() && (isNews || polled)) {
      const report = (): ReturnType<typeof reportTurn> => reportTurn(agent, turn, signal);
      const failure = await (isEvent ? report() : this.#inFile(report));
      // When the hub goes away, every stack's report fails alike.
      if (failure && failure.code !== this.#undelivered && !signal.aborted) logFailure(agent.node, failure);
      this.#undelivered = failure?.code;
    }
    if (isEvent) await agent.memory.save();
    if (isNews) onChange();
    return outcome;
  }

  #note({ stack, result, sha, releaseId, generation, failure }: StackResult): boolean {
    const gist = JSON.stringify([result, sha, releaseId, generation, failure?.code]);
    const changed = gist !== this.#latest.get(stack)?.gist;
    this.#latest.set(stack, { result, gist });
    return changed;
  }
}
