import { setMaxListeners } from "node:events";
import type { Failure } from "../../core/failure.ts";
import type { Http } from "../../platform/http/http.ts";
import type { Node } from "../stack/node.ts";
import type { StackResult } from "../stack/spec.ts";
import { type Agent, lockAgent, openAgent } from "./agent.ts";
import { type Assignment, assign } from "./assignments.ts";
import { checkIn, type Round } from "./check-in.ts";
import { createLanes, laneOf } from "./lanes.ts";
import { openMemory } from "./memory.ts";
import { reportTurn, takeTurn } from "./turn.ts";
import { wrapUp } from "./wrap-up.ts";

export interface TickOptions {
  readonly signal: AbortSignal;
  readonly prune?: boolean | undefined;
}

export interface TickResult {
  readonly outcomes: readonly StackResult[];
  /** Of the node and its dealings with the hub. A stack's own failure is in its outcome. */
  readonly failures: readonly Failure[];
}

/** One reconcile pass. `undefined` when another tick or the daemon holds the agent lock. */
export async function tick(node: Node, http: Http, options: TickOptions): Promise<TickResult | undefined> {
  setMaxListeners(0, options.signal);
  const lock = await lockAgent(node);
  if (!lock) return undefined;
  try {
    return await reconcile(await openAgent(node, http, await openMemory(node)), options);
  } finally {
    lock.release();
  }
}

async function reconcile(agent: Agent, options: TickOptions): Promise<TickResult> {
  const { hub, memory, outbox } = agent;
  const { signal } = options;
  const round = await checkIn(agent, signal);
  const evicted = await evictMisplaced(agent, signal);
  const undelivered = hub && round.instructions && (await outbox.flush(hub, signal));
  const remaining = assign(agent, round).filter(({ stack }) => !evicted.outcomes.some((done) => done.stack === stack));
  // Saved meanwhile, so that an idle tick has no disk left to wait for at its end.
  const [turns] = await Promise.all([takeTurns(agent, round, remaining, options), memory.save()]);
  const unfinished = await wrapUp(agent, signal);

  const ofCheckIn = [memory.loadFailure, round.failure, ...(round.instructions?.faults ?? []), undelivered];
  const failures = [...ofCheckIn, ...turns.failures, ...evicted.failures, unfinished];
  return { outcomes: [...evicted.outcomes, ...turns.outcomes], failures: failures.filter((one) => one !== undefined) };
}

/** Side by side, and each is reported as soon as it ends. */
async function takeTurns(
  agent: Agent,
  round: Round,
  assignments: readonly Assignment[],
  { signal, prune }: TickOptions,
): Promise<TickResult> {
  const inLane = createLanes(() => agent.node.config.max_parallel_stacks);
  const failures: Failure[] = [];
  const turns = assignments.map(async (assignment) =>
    inLane(await laneOf(agent.node, assignment), async () => {
      const turn = await takeTurn(agent, assignment, { signal, prune, containers: round.containers });
      const failure = round.instructions && (await reportTurn(agent, turn, signal));
      if (failure) failures.push(failure);
      return turn.outcome;
    }),
  );
  return { outcomes: await Promise.all(turns), failures };
}

/** A node with no placement never loads its code. */
async function evictMisplaced(agent: Agent, signal: AbortSignal): Promise<TickResult> {
  if (!agent.node.config.placement) return { outcomes: [], failures: [] };
  return (await import("../gates/placement/duty.ts")).enforcePlacement(agent, signal);
}
