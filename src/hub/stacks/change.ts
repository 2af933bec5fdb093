import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { EventKind } from "../../protocol/events.ts";
import type { ChangeResult, Selection } from "../../protocol/operator.ts";
import type { Change } from "../area.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import { selectNodes } from "../nodes/select.ts";
import { assignmentsOf, type NodeOrder } from "../reconcile/assign.ts";
import type { Tx } from "../store/transaction.ts";
import { requireStack } from "./lookup.ts";
import { type AssignmentRow, RETAINED } from "./tables.ts";

/** An operator's request about one stack, inside the transaction that holds its environment's lock. */
export interface StackCall {
  readonly hub: Hub;
  readonly tx: Tx;
  readonly caller: OperatorCaller;
  readonly envId: string;
  readonly stack: string;
}

export async function shapeChange(hub: Hub, tx: Tx, wish: Change): Promise<Change> {
  let change = wish;
  for (const area of hub.areas) change = (await area.shapeChange?.(hub, tx, change)) ?? change;
  return change;
}

/** The id of the rollout that carries the change out, if an area starts one. */
export async function takeChange(hub: Hub, tx: Tx, change: Change): Promise<string | null> {
  for (const area of hub.areas) {
    const rolloutId = await area.takeChange?.(hub, tx, change);
    if (rolloutId) return rolloutId;
  }
  return null;
}

export function wishOf({ envId, stack, caller }: StackCall, kind: Change["kind"], nodeIds: readonly string[]): Change {
  return { kind, envId, stack, actor: caller.name, nodeIds };
}

export type Running = AssignmentRow & { readonly sha: string };

export function isRunning(assignment: AssignmentRow): assignment is Running {
  return assignment.sha !== null;
}

/** The same bundle again, rendered anew. A node that was going back still is, and one that owed a publish still does. */
export function reapply({ node_id, sha, allow_rollback, retained, published, pull }: Running): NodeOrder {
  const way = retained === RETAINED.no ? "no" : "anew";
  return {
    nodeId: node_id,
    action: "apply",
    sha,
    allowRollback: allow_rollback === 1,
    retained: way,
    published,
    pull: pull === 1,
  };
}

/** The assignments of the selected nodes that should be running the stack. There is at least one. */
export async function selectRunning(
  { tx, envId, stack }: StackCall,
  selection: Selection,
): Promise<{ running: Running[]; warnings: string[] }> {
  await requireStack(tx.db, envId, stack);
  const { nodeIds, warnings } = await selectNodes(tx.db, envId, stack, selection);
  const byNode = new Map((await assignmentsOf(tx.db, envId, stack)).filter(isRunning).map((row) => [row.node_id, row]));
  const running = nodeIds.flatMap((nodeId) => byNode.get(nodeId) ?? []);
  const without = selection.nodes.filter((nodeId) => !byNode.has(nodeId));
  if (running.length > 0 && without.length === 0) return { running, warnings: [...warnings] };
  const fact =
    without.length > 0
      ? `${stack} is not assigned to ${someOf(without)}.`
      : `No such node of ${envId} is assigned ${stack}.`;
  throw new Failure("CONFLICT", [fact, ...warnings].join(" "), { remedy: "Publish it first." });
}

export function reachedBy<Row extends { readonly node_id: string }>(change: Change, rows: readonly Row[]): Row[] {
  const reached = new Set(change.nodeIds);
  return rows.filter((row) => reached.has(row.node_id));
}

export function requirePrivilege(caller: OperatorCaller, manifest: Pick<Manifest, "stack" | "allow_privileged">): void {
  if (!manifest.allow_privileged || caller.privileged) return;
  throw new Failure(
    "FORBIDDEN",
    `${manifest.stack} has \`allow_privileged\`, which the token ${caller.name} may not deploy.`,
    {
      remedy: "Use a token that was made with `tugd token create --privileged`.",
    },
  );
}

export interface Outcome {
  readonly orders: readonly NodeOrder[];
  readonly generation: number | null;
  readonly rolloutId?: string | null;
  readonly warnings: readonly string[];
}

/** Logs a change under the caller's name, and gives the reply. */
export function conclude(
  { tx, caller, envId, stack }: StackCall,
  kind: EventKind,
  what: string,
  outcome: Outcome,
): ChangeResult {
  const { orders, generation, rolloutId = null, warnings } = outcome;
  const where = orders.length > 0 ? someOf(orders.map((order) => order.nodeId)) : "no node yet";
  const how = rolloutId ? `rollout ${rolloutId}` : `generation ${generation}`;
  tx.event({ actor: caller.name, envId, stack, kind, detail: `${what} on ${where} (${how}).` });
  return {
    env_id: envId,
    stack,
    generation,
    rollout_id: rolloutId,
    nodes: orders.map((order) => ({ node_id: order.nodeId, sha: order.action === "apply" ? order.sha : null })),
    warnings: [...warnings],
  };
}
