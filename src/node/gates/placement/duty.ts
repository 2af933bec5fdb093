import type { Agent } from "../../agent/agent.ts";
import { keepReport } from "../../agent/turn.ts";
import { enforcerOf } from "./enforcer.ts";
import { type Sweep, sweep } from "./sweep.ts";

/** Placement's part of a tick. What it takes down is reported to the hub with the next delivery. */
export async function enforcePlacement(agent: Agent, signal: AbortSignal): Promise<Sweep> {
  const { node, http } = agent;
  const enforcer = enforcerOf(node, http);
  if (!enforcer) return { outcomes: [], failures: [], unfinished: false };
  const swept = await sweep(node, enforcer, signal);
  for (const outcome of swept.outcomes) keepReport(agent, outcome);
  return swept;
}
