import type { Order, StackResult } from "../stack/spec.ts";
import type { AgentState, Totals } from "./memory.ts";

/** Beyond this many stacks, those that were worked on longest ago are forgotten. */
const MAX_STACKS = 1000;
const ZERO = { applied: 0, failed: 0, rollbacks: 0, heals: 0, deploy_ms: 0, last_deploy_ms: 0, last_order: "" };

/**
 * Counts an outcome if it is an event: a piece of work, or the first refusal of an order. Anything else is a heartbeat.
 * The counts are in the node's state, because under the timer no process lives long enough to keep them.
 */
export function countEvent(state: Pick<AgentState, "totals">, order: Order, outcome: StackResult): boolean {
  const { stack, work, result } = outcome;
  const totals: Totals = state.totals.find((entry) => entry.stack === stack) ?? { stack, ...ZERO };
  const answered = `${outcome.sha} ${outcome.generation}`;
  const answersOrder = order.kind === "apply" && answered === `${order.target.sha} ${order.target.generation}`;
  const refused = result === "failed" && answersOrder && answered !== totals.last_order;
  if (!work && !refused) return false;
  if (work?.kind === "down" || (result !== "applied" && result !== "failed")) return true;

  state.totals = [...state.totals.filter((entry) => entry !== totals), totals].slice(-MAX_STACKS);
  if (work?.kind === "heal") {
    totals.heals++;
    return true;
  }
  totals[result]++;
  totals.last_order = answered;
  if (work?.kind === "rollback") totals.rollbacks++;
  totals.deploy_ms += work?.durationMs ?? 0;
  totals.last_deploy_ms = work?.durationMs ?? totals.last_deploy_ms;
  return true;
}
