import type { Db } from "../store/transaction.ts";
import { isLimited, type OperatorCaller } from "./caller.ts";

/** Tells the nodes that a token may see: if it is limited to stacks, those that are assigned one of them or have it. */
export async function nodeFilter(db: Db, caller: OperatorCaller): Promise<(nodeId: string) => boolean> {
  if (!isLimited(caller)) return () => true;
  const rows = await db
    .selectFrom("assignments")
    .select("node_id")
    .where("stack", "in", caller.stacks)
    .union(db.selectFrom("node_stacks").select("node_id").where("stack", "in", caller.stacks))
    .execute();
  const visible = new Set(rows.map((row) => row.node_id));
  return (nodeId) => visible.has(nodeId);
}
