import { isFailure } from "../../core/failure.ts";
import type { Selection } from "../../protocol/operator.ts";
import type { Change } from "../area.ts";
import type { Hub } from "../hub.ts";
import { hasLabels } from "../nodes/select.ts";
import { shapeChange } from "../stacks/change.ts";
import { isFrozen } from "../stacks/freeze.ts";
import type { NodeRow, TenancyTables } from "../stacks/tables.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { assign } from "./assign.ts";

type Target = TenancyTables["targets"];

/** The targets that reach no node outside the selection. */
export async function targetsWithin(db: Db, envId: string, stack: string, selection: Selection): Promise<Target[]> {
  if (selection.nodes.length > 0) return [];
  const targets = await db
    .selectFrom("targets")
    .selectAll()
    .where("env_id", "=", envId)
    .where("stack", "=", stack)
    .execute();
  return targets.filter((target) => hasLabels(JSON.parse(target.labels), selection.labels));
}

/** Gives a node each stack whose newest matching target did not match its `labelsBefore`, if it had any. */
export async function catchUp(
  hub: Hub,
  tx: Tx,
  node: NodeRow,
  labelsBefore: string | undefined,
  actor: string,
): Promise<void> {
  const matches = (labels: string, target: Target): boolean => hasLabels(JSON.parse(labels), JSON.parse(target.labels));
  const targets = await tx.db
    .selectFrom("targets")
    .selectAll()
    .where("env_id", "=", node.env_id)
    .orderBy("generation")
    .execute();
  const newest = new Map(
    targets.filter((target) => matches(node.labels, target)).map((target) => [target.stack, target]),
  );
  for (const target of newest.values()) {
    if (labelsBefore !== undefined && matches(labelsBefore, target)) continue;
    if (await keepsWhatItHas(tx.db, node, target)) continue;
    const { env_id: envId, stack, sha } = target;
    const change = await shapeJoin(hub, tx, { kind: "join", envId, stack, actor, nodeIds: [node.node_id], sha });
    if (!change?.nodeIds.includes(node.node_id)) continue;
    await assign(tx, change, [
      { nodeId: node.node_id, action: "apply", sha, allowRollback: target.allow_rollback === 1 },
    ]);
  }
}

async function keepsWhatItHas(
  db: Db,
  { node_id }: NodeRow,
  { env_id, stack, sha, generation }: Target,
): Promise<boolean> {
  const observed = await db
    .selectFrom("node_stacks")
    .select("released_generation")
    .where((eb) => eb.and({ node_id, stack }))
    .executeTakeFirst();
  if (observed && observed.released_generation !== null) return true;
  const assigned = await db
    .selectFrom("assignments")
    .selectAll()
    .where((eb) => eb.and({ node_id, stack }))
    .executeTakeFirst();
  if (!assigned) return false;
  if (assigned.sha === null) return assigned.generation > generation;
  return assigned.sha === sha || isFrozen(db, env_id, stack);
}

/** One stack's refusal must not keep a node from being added. */
async function shapeJoin(hub: Hub, tx: Tx, wish: Change): Promise<Change | undefined> {
  try {
    return await shapeChange(hub, tx, wish);
  } catch (error) {
    if (!isFailure(error)) throw error;
    const { actor, envId, stack, nodeIds } = wish;
    tx.event({ actor, envId, stack, nodeId: nodeIds[0], kind: "stack.withheld", detail: error.detail });
    return undefined;
  }
}
