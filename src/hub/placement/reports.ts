import { attemptAt, readStatus, type StatusRecord } from "../status/status.ts";
import { batches } from "../store/batches.ts";
import type { Db } from "../store/transaction.ts";
import type { Report } from "./rules/state.ts";

const ALIVE = new Set(["running", "paused", "restarting"]);

/** Where these stacks run by the nodes' own last words. Revoking a node does not stop its containers. */
export async function reportsOf(db: Db, envId: string, stacks: readonly string[]): Promise<Report[]> {
  const reports: Report[] = [];
  for (const batch of batches(stacks)) reports.push(...(await reportsWhere(db, envId, "stack", batch)));
  return reports;
}

export function reportsBy(db: Db, envId: string, node: string): Promise<Report[]> {
  return reportsWhere(db, envId, "node_id", [node]);
}

/** Where these stacks may be starting unreported: a node tells of a deploy only once it has ended. */
export async function startsOf(db: Db, envId: string, stacks: readonly string[]): Promise<Report[]> {
  const orders: Report[] = [];
  for (const batch of batches(stacks)) orders.push(...(await startsWhere(db, envId, "stack", batch)));
  return orders;
}

export function startsOn(db: Db, envId: string, node: string): Promise<Report[]> {
  return startsWhere(db, envId, "node_id", [node]);
}

/** A `down` that is not done may have come after an `apply` that is still at work. */
async function startsWhere(db: Db, envId: string, column: "stack" | "node_id", names: string[]): Promise<Report[]> {
  const rows = await db
    .selectFrom("node_specs as order")
    .innerJoin("nodes", "nodes.node_id", "order.node_id")
    .leftJoin("node_stacks as said", (join) =>
      join.onRef("said.node_id", "=", "order.node_id").onRef("said.stack", "=", "order.stack"),
    )
    .select(["order.node_id", "order.stack", "sha", "generation", "status"])
    .where("order.env_id", "=", envId)
    .where(`order.${column}`, "in", names)
    .where("enrolled_at", "is not", null)
    .execute();
  return rows
    .filter((row) => {
      const status = readStatus(row.status);
      const isDown = row.sha === null && attemptAt(row, status)?.state === "succeeded";
      return !status.paused && !status.released && !isDown;
    })
    .map(({ node_id, stack }) => ({ service: stack, node: node_id, ordered: true }));
}

async function reportsWhere(db: Db, envId: string, column: "stack" | "node_id", names: string[]): Promise<Report[]> {
  const rows = await db
    .selectFrom("node_stacks as said")
    .innerJoin("nodes", "nodes.node_id", "said.node_id")
    .select(["said.node_id", "stack", "status", "revoked_at"])
    .where("said.env_id", "=", envId)
    .where(`said.${column}`, "in", names)
    .execute();
  return rows
    .filter(({ status }) => runs(readStatus(status)))
    .map(({ node_id, stack, revoked_at }) => ({ service: stack, node: node_id, revoked: revoked_at !== null }));
}

/** An agent restarts what it has applied, and an engine that cannot be asked proves nothing. */
function runs({ running, containers, paused }: StatusRecord): boolean {
  const alive = containers?.some(({ state }) => ALIVE.has(state));
  return running ? !paused || alive !== false : alive === true;
}
