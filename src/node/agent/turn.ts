import type { Failure } from "../../core/failure.ts";
import { type ReconcileOptions, reconcileStack } from "../stack/reconcile.ts";
import { LOG_TAIL_BYTES } from "../stack/result.ts";
import type { StackResult } from "../stack/spec.ts";
import { stackPaths } from "../stack/state/paths.ts";
import { readStackLog } from "../stack/state/stack-log.ts";
import type { Agent } from "./agent.ts";
import type { Assignment } from "./assignments.ts";
import { reportOf } from "./report.ts";
import { countEvent } from "./totals.ts";

export interface TurnResult {
  readonly assignment: Assignment;
  readonly outcome: StackResult;
  /** Something happened, as opposed to something being seen again. */
  readonly isEvent: boolean;
}

/** Brings one stack in line with its order. The report of an event is kept at once, so that no outage loses it. */
export async function takeTurn(agent: Agent, assignment: Assignment, options: ReconcileOptions): Promise<TurnResult> {
  const outcome = await followOrder(agent, assignment, options);
  const isEvent = countEvent(agent.memory.state, assignment.order, outcome);
  if (isEvent) keepReport(agent, outcome, assignment.directed);
  return { assignment, outcome, isEvent };
}

/** A stack in no lockstep rollout never loads that code. */
async function followOrder(agent: Agent, assignment: Assignment, options: ReconcileOptions): Promise<StackResult> {
  const { stack, order, seat, holdsNothing } = assignment;
  const lockstep = (): Promise<typeof import("../gates/lockstep/turn.ts")> => import("../gates/lockstep/turn.ts");
  const outcome = seat
    ? await (await lockstep()).reconcileInRollout(agent, assignment, options)
    : await reconcileStack(agent.node, stack, order, options);
  if (outcome.gated && holdsNothing) await (await lockstep()).letGo(agent.node, stack, options.signal);
  return outcome;
}

/** Puts an event in the outbox, if it concerns the hub. */
export function keepReport({ node, hub, outbox }: Agent, outcome: StackResult, directed = false): void {
  // A server that knows one stack per node would take any report as that stack's.
  const concernsHub = hub && (directed || (node.config.compose_project ?? outcome.stack) === outcome.stack);
  const report = concernsHub && reportOf(outcome, node.redactor);
  if (report) outbox.keep(report);
}

/** Tells a hub that has just answered of an event, or else sends the heartbeat. Gives the failure, if any. */
export async function reportTurn(agent: Agent, turn: TurnResult, signal: AbortSignal): Promise<Failure | undefined> {
  const { node, hub, memory, outbox } = agent;
  if (!hub || signal.aborted) return undefined;
  if (turn.isEvent) return (await Promise.all([outbox.flush(hub, signal), memory.save()]))[0];
  const { assignment, outcome } = turn;
  if (!assignment.directed) return undefined;
  const heartbeat = reportOf(assignment.alwaysLog ? await withLog(node, outcome) : outcome, node.redactor);
  return heartbeat && outbox.heartbeat(hub, heartbeat, signal);
}

/** An outcome comes with the log only after work or a failure. */
async function withLog({ disk, stateDir }: Agent["node"], outcome: StackResult): Promise<StackResult> {
  const logTail = outcome.logTail || (await readStackLog(disk, stackPaths(stateDir, outcome.stack), LOG_TAIL_BYTES));
  return { ...outcome, logTail };
}
