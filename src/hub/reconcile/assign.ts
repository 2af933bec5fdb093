import { canonicalJson } from "../../core/canonical-json.ts";
import type { ChangeKind } from "../../protocol/operator.ts";
import { earlierShas } from "../stacks/earlier-shas.ts";
import { envLock, varNamesOf } from "../stacks/lookup.ts";
import { varsResolver } from "../stacks/resolve-vars.ts";
import { type AssignmentRow, RETAINED, VOLUMES } from "../stacks/tables.ts";
import { batches } from "../store/batches.ts";
import { topics } from "../store/bus.ts";
import type { Db, Tx } from "../store/transaction.ts";

export const ASSIGNMENTS_TOPIC = "assignments";

export type NodeOrder = { readonly nodeId: string } & (
  | {
      readonly action: "apply";
      readonly sha: string;
      readonly allowRollback?: boolean | undefined;
      /** With `kept`, the node starts `releaseId`, else its newest release of this sha. */
      readonly retained?: keyof typeof RETAINED | undefined;
      readonly releaseId?: string | null | undefined;
      /** The publish that it comes from, when it repeats an earlier order. */
      readonly published?: number | null | undefined;
      readonly pull?: boolean | undefined;
    }
  | { readonly action: "down"; readonly volumes: keyof typeof VOLUMES }
);

/** After these a node looks at what the images' tags mean. For a node that gets a stack later, that is its publish. */
const PUBLISHING: readonly ChangeKind[] = ["publish", "join", "move"];

export interface Cause {
  readonly envId: string;
  readonly stack: string;
  readonly kind: ChangeKind;
  readonly actor: string;
  /** For the history, when there are no orders to tell it from. */
  readonly sha?: string | undefined;
}

/**
 * The one way to change what nodes should run. Gives the orders the stack's next generation, records that in its
 * history, and wakes the nodes' polls. It checks no policy (a freeze, a rollback refusal): its callers do.
 */
export async function assign(tx: Tx, cause: Cause, orders: readonly NodeOrder[]): Promise<number> {
  const { envId: env_id, stack } = cause;
  const generation = await nextGeneration(tx, env_id, stack);
  const varsOf = await orderVars(tx.db, env_id, stack, orders);
  const rows = orders.map((order) => ({
    node_id: order.nodeId,
    stack,
    env_id,
    generation,
    vars: varsOf(order),
    assigned_at: tx.now,
    ...columnsOf(order, PUBLISHING.includes(cause.kind) ? generation : 0),
  }));
  for (const batch of batches(rows)) {
    const nodeIds = batch.map((row) => row.node_id);
    const earlier = await earlierShas(tx.db, stack, nodeIds);
    const values = batch.map((row) => ({ ...row, earlier_shas: earlier.get(row.node_id) ?? "[]" }));
    await tx.db.deleteFrom("assignments").where("stack", "=", stack).where("node_id", "in", nodeIds).execute();
    await tx.db.insertInto("assignments").values(values).execute();
  }
  const shas = [...new Set(rows.map((row) => row.sha))];
  const sha = cause.sha ?? (shas.length === 1 ? (shas[0] ?? null) : null);
  await tx.db
    .insertInto("changes")
    .values({
      env_id,
      stack,
      generation,
      kind: cause.kind,
      sha,
      actor: cause.actor,
      node_count: rows.length,
      at: tx.now,
    })
    .execute();
  for (const order of orders) tx.wake(topics.node(order.nodeId));
  tx.wake(topics.stack(env_id, stack));
  tx.wake(topics.fleet);
  tx.wake(ASSIGNMENTS_TOPIC);
  return generation;
}

/** Stops telling these nodes anything about a stack, which is not an order to take it down. */
export async function unassign(tx: Tx, envId: string, stack: string, nodeIds: readonly string[]): Promise<void> {
  for (const batch of batches(nodeIds)) {
    await tx.db.deleteFrom("assignments").where("stack", "=", stack).where("node_id", "in", batch).execute();
  }
  for (const nodeId of nodeIds) tx.wake(topics.node(nodeId));
  tx.wake(topics.stack(envId, stack));
  tx.wake(topics.fleet);
  tx.wake(ASSIGNMENTS_TOPIC);
}

/** After `unassign`, puts earlier assignments back under their old generations, so that their nodes do nothing. */
export async function reinstate(tx: Tx, rows: readonly AssignmentRow[]): Promise<void> {
  for (const batch of batches(rows)) await tx.db.insertInto("assignments").values(batch).execute();
}

/** An order that no operator aimed at these nodes waits until they adopt the stack again. */
export async function keepReleased(
  tx: Tx,
  stack: string,
  nodeIds: readonly string[],
  generation: number,
): Promise<void> {
  for (const batch of batches(nodeIds)) {
    await tx.db
      .updateTable("node_stacks")
      .set({ released_generation: generation })
      .where("stack", "=", stack)
      .where("node_id", "in", batch)
      .where("released_generation", "is not", null)
      .execute();
  }
}

/** Uses up a generation, and makes the stack known if it is new. */
async function nextGeneration(tx: Tx, envId: string, stack: string): Promise<number> {
  await tx.lock(envLock(envId));
  const { generation } = await tx.db
    .insertInto("stacks")
    .values({ env_id: envId, stack, generation: tx.db.selectFrom("first_generation").select("generation"), frozen: 0 })
    .onConflict((conflict) =>
      conflict.columns(["env_id", "stack"]).doUpdateSet((eb) => ({ generation: eb("stacks.generation", "+", 1) })),
    )
    .returning("generation")
    .executeTakeFirstOrThrow();
  return generation;
}

/** From now on, nodes that join with these labels get `sha`. With no labels it replaces every earlier target. */
export async function setTarget(
  tx: Tx,
  target: {
    envId: string;
    stack: string;
    labels: Readonly<Record<string, string>>;
    sha: string;
    generation: number;
    allowRollback?: boolean;
  },
): Promise<void> {
  const { envId: env_id, stack, sha, generation } = target;
  const labels = canonicalJson(target.labels);
  const earlier = tx.db.deleteFrom("targets").where("env_id", "=", env_id).where("stack", "=", stack);
  await (labels === "{}" ? earlier : earlier.where("labels", "=", labels)).execute();
  await tx.db
    .insertInto("targets")
    .values({ env_id, stack, labels, sha, generation, allow_rollback: target.allowRollback ? 1 : 0 })
    .execute();
}

/** What the stack's nodes should run now. A revoked node has no assignments. */
export function assignmentsOf(db: Db, envId: string, stack: string): Promise<AssignmentRow[]> {
  return db.selectFrom("assignments").selectAll().where("env_id", "=", envId).where("stack", "=", stack).execute();
}

type OrderColumns = Pick<
  AssignmentRow,
  "action" | "sha" | "allow_rollback" | "purge_volumes" | "retained" | "release_id" | "published" | "pull"
>;

function columnsOf(order: NodeOrder, published: number): OrderColumns {
  const apply = order.action === "apply" ? order : undefined;
  return {
    action: order.action,
    sha: apply?.sha ?? null,
    allow_rollback: apply?.allowRollback ? 1 : 0,
    purge_volumes: order.action === "down" ? VOLUMES[order.volumes] : 0,
    retained: RETAINED[apply?.retained ?? "no"],
    release_id: apply?.releaseId ?? null,
    published: apply?.published === undefined ? published : apply.published,
    pull: apply?.pull ? 1 : 0,
  };
}

/** Gives the JSON of the `vars` that an order would carry now. */
export async function orderVars(
  db: Db,
  envId: string,
  stack: string,
  orders: readonly NodeOrder[],
): Promise<(order: NodeOrder) => string> {
  const namesBySha = new Map<string, readonly string[]>();
  for (const order of orders) {
    if (order.action === "down" || namesBySha.has(order.sha)) continue;
    namesBySha.set(order.sha, await varNamesOf(db, envId, order.sha));
  }
  const rows = await db
    .selectFrom("vars")
    .selectAll()
    .where("env_id", "=", envId)
    .where("stack", "in", ["", stack])
    .execute();
  const resolve = varsResolver(rows, stack);
  return (order) =>
    JSON.stringify(order.action === "down" ? {} : resolve(order.nodeId, namesBySha.get(order.sha) ?? []));
}
