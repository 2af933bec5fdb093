import { setMaxListeners } from "node:events";
import type { Failure } from "../../core/failure.ts";
import { EXIT } from "../../core/failures/policy.ts";
import { createQueue } from "../../core/queue.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Http } from "../../platform/http/http.ts";
import { isOpen } from "../../protocol/move.ts";
import type { Node } from "../stack/node.ts";
import type { StackResult } from "../stack/result.ts";
import { TakenTasks } from "../tasks/taken.ts";
import { isOnTrial } from "../upgrade/program.ts";
import { type Agent, lockAgent, openAgent, wrapUp } from "./agent.ts";
import type { Round } from "./check-in.ts";
import { Loop } from "./loop.ts";
import { openMemory } from "./memory.ts";
import { isExcused } from "./narrate.ts";

const GRAVEST_FIRST: readonly number[] = [EXIT.configuration, EXIT.failed, EXIT.temporary];
/** Then it ends its tasks: systemd gives a tick two hours. */
const LONGEST_TICK_MS = 100 * 60_000;
/** A stack is down during a part of its move, so a tick stays for the next phase, unless nothing happens for long. */
const MOVE = { lookMs: 1000, patienceMs: 120_000 };
const TRIAL_ROUND_MS = 2000;

export interface TickOptions {
  readonly signal: AbortSignal;
  readonly prune?: boolean | undefined;
}

export interface TickResult {
  readonly stacks: readonly StackResult[];
  /** Of the node and its dealings with the hub. A stack's own failure is in its result. */
  readonly failures: readonly Failure[];
}

/** The daemon's loop, run once. `undefined` when another tick or the daemon holds the agent lock. */
export async function tick(node: Node, http: Http, options: TickOptions): Promise<TickResult | undefined> {
  setMaxListeners(0, options.signal);
  const lock = await lockAgent(node);
  if (!lock) return undefined;
  try {
    return await runWhileAsked(await openAgent(node, http, await openMemory(node)), options);
  } finally {
    lock.release();
  }
}

/**
 * A task such as `logs --follow` keeps the tick alive, and no other can start. So it goes on looking after the stacks
 * meanwhile, and once more afterwards, which tells the hub what the task has changed.
 */
async function runWhileAsked(agent: Agent, options: TickOptions): Promise<TickResult> {
  const { clock, config } = agent.node;
  const { signal } = options;
  const beganMs = clock.elapsed();
  const ending = new AbortController();
  const end = (): void => ending.abort();
  setMaxListeners(0, ending.signal);
  signal.addEventListener("abort", end);
  const tasks = new TakenTasks({ signal: ending.signal, onChange: () => undefined });
  const moves = new MoveWatch(clock);
  // A version on trial has to finish its ticks, so it does not stay for a follower.
  const isTried = isOnTrial(agent.node.program);
  const isHeld = (): boolean => (isTried ? tasks.isAtWork : tasks.isBusy);
  try {
    let result = await runOnce(agent, options, tasks, moves);
    for (let told = 0; !signal.aborted; ) {
      const isMoving = moves.isAwaited;
      if (isMoving && !isHeld()) await clock.sleep(MOVE.lookMs, ending.signal).catch(() => undefined);
      if (isHeld()) {
        const pause = clock
          .sleep(isTried ? TRIAL_ROUND_MS : config.interval_s * 1000, ending.signal)
          .catch(() => undefined);
        await Promise.race([tasks.idle(), pause]);
      }
      if (signal.aborted || (!isHeld() && tasks.count === told && !isMoving)) break;
      if (!isHeld()) told = tasks.count;
      if (clock.elapsed() - beganMs > LONGEST_TICK_MS) break;
      const next = await runOnce(agent, options, tasks, moves);
      // A deploy of an earlier round is still this tick's news.
      const worked = result.stacks.filter(
        ({ stack, work }) => work && !next.stacks.some((later) => later.stack === stack && later.work),
      );
      const rest = next.stacks.filter((later) => !worked.some(({ stack }) => stack === later.stack));
      result = { ...next, stacks: [...worked, ...rest] };
    }
    return result;
  } finally {
    end();
    signal.removeEventListener("abort", end);
    await tasks.idle();
  }
}

/** Whether a move was open in the last reply that a round followed, and has got further lately. */
class MoveWatch {
  readonly #clock: Clock;
  #last = { gist: "", atMs: 0, isOpen: false };

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  note({ reply }: Round, tasks: TakenTasks): void {
    if (!reply) return;
    const moves = reply.specs.flatMap(({ move }) => (isOpen(move) ? move : []));
    const gist = JSON.stringify([moves, tasks.count]);
    if (gist !== this.#last.gist) this.#last = { gist, atMs: this.#clock.elapsed(), isOpen: moves.length > 0 };
  }

  get isAwaited(): boolean {
    return this.#last.isOpen && this.#clock.elapsed() - this.#last.atMs < MOVE.patienceMs;
  }
}

async function runOnce(
  agent: Agent,
  { signal, prune }: TickOptions,
  tasks: TakenTasks,
  moves: MoveWatch,
): Promise<TickResult> {
  const { hub, memory, outbox } = agent;
  const failures: (Failure | undefined)[] = [];
  // Changes are told beside the work, one check-in at a time. Their replies are the next tick's business.
  const updates = createQueue();
  let lastUpdate: Promise<Round> | undefined;
  let isQueued = false;
  const onChange = (): void => {
    if (isQueued || !loop.reply || loop.reply.wantsHeartbeats || signal.aborted) return;
    isQueued = true;
    lastUpdate = updates(() => {
      isQueued = false;
      return loop.checkIn(signal);
    });
  };
  const onDelivery = (failure: Failure | undefined): void => void failures.push(failure);
  const loop: Loop = new Loop({ agent: () => agent, signal, tasks, prune, once: true, onChange, onDelivery });

  const round = await loop.checkIn(signal);
  const evicted = await evictMisplaced(agent, signal);
  failures.push(memory.loadFailure, round.failure, ...(round.reply?.faults ?? []), ...evicted.failures);
  if (hub && round.reply) failures.push(await outbox.flush(hub, signal));
  loop.follow(round, { except: evicted.stacks.map(({ stack }) => stack) });
  if (evicted.stacks.length > 0) onChange();
  const idle = new AbortController();
  // No other tick can check in meanwhile, and a long pull or job must not make the node look offline.
  const stayOnline = async (): Promise<void> => {
    const { clock, config } = agent.node;
    while (
      await clock.sleep(config.interval_s * 1000, idle.signal).then(
        () => true,
        () => false,
      )
    )
      onChange();
  };
  // Saved meanwhile, so that an idle tick has no disk left to wait for at its end.
  await Promise.all([loop.idle().finally(() => idle.abort()), memory.save(), stayOnline()]);
  moves.note(round, tasks);
  await lastUpdate;
  await loop.followUpgrade(round);
  failures.push((await lastUpdate)?.failure, await wrapUp(agent, signal));
  return { stacks: [...evicted.stacks, ...loop.summaries], failures: failures.filter((one) => one !== undefined) };
}

/** A node with no placement never loads its code. */
async function evictMisplaced(agent: Agent, signal: AbortSignal): Promise<TickResult> {
  if (!agent.node.config.placement) return { stacks: [], failures: [] };
  return (await import("../gates/placement/sweep.ts")).enforcePlacement(agent, signal);
}

/** The tick's exit code, and the failure that decided it. */
export function exitOf(
  { stacks, failures }: TickResult,
  laptopMode: boolean,
): { exitCode: number; failure?: Failure | undefined } {
  const counted = [...failures, ...stacks.flatMap(({ failure }) => failure ?? [])].filter(
    (failure) => !isExcused(failure, laptopMode),
  );
  const codes = counted.map((failure) => failure.policy.exitCode);
  if (stacks.some(({ result }) => result === "failed")) codes.push(EXIT.failed);
  const exitCode = GRAVEST_FIRST.find((code) => codes.includes(code)) ?? (codes.length > 0 ? EXIT.failed : EXIT.done);
  return { exitCode, failure: counted.find((failure) => failure.policy.exitCode === exitCode) };
}
