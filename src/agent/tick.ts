import { setMaxListeners } from "node:events";
import type { Http } from "../clients/http.ts";
import type { Failure } from "../core/failure.ts";
import type { Node } from "../release/node.ts";
import type { Outcome } from "../release/orders.ts";
import { type Agent, lockAgent, openAgent } from "./agent.ts";
import { assign } from "./assignments.ts";
import { checkIn } from "./check-in.ts";
import { createLanes, laneOf } from "./lanes.ts";
import { openMemory } from "./memory.ts";
import { reportTurn, takeTurn } from "./turn.ts";
import { wrapUp } from "./wrap-up.ts";

export interface TickOptions {
  readonly signal: AbortSignal;
  readonly prune?: boolean | undefined;
}

export interface TickResult {
  readonly outcomes: readonly Outcome[];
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

async function reconcile(agent: Agent, { signal, prune }: TickOptions): Promise<TickResult> {
  const { node, hub, memory, outbox } = agent;
  const round = await checkIn(agent, signal);
  const failures = [memory.loadFailure, round.failure, ...(round.instructions?.faults ?? [])];
  const { outcomes: evicted, failures: evictionFailures } = await evictMisplaced(agent, signal);
  if (hub && round.instructions) failures.push(await outbox.flush(hub, signal));

  const inLane = createLanes(() => node.config.max_parallel_stacks);
  const remaining = assign(agent, round).filter(({ stack }) => !evicted.some((outcome) => outcome.stack === stack));
  const turns = remaining.map(async (assignment) =>
    inLane(await laneOf(node, assignment), async () => {
      const turn = await takeTurn(agent, assignment, { signal, prune, containers: round.containers });
      if (round.instructions) failures.push(await reportTurn(agent, turn, signal));
      return turn.outcome;
    }),
  );
  const outcomes = [...evicted, ...(await Promise.all(turns))];

  failures.push(...evictionFailures, await wrapUp(agent, signal));
  return { outcomes, failures: failures.filter((failure) => failure !== undefined) };
}

/** A node with no placement never loads its code. */
async function evictMisplaced(agent: Agent, signal: AbortSignal): Promise<TickResult> {
  if (!agent.node.config.placement) return { outcomes: [], failures: [] };
  return (await import("./placement/duty.ts")).enforcePlacement(agent, signal);
}
