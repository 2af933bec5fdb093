import type { Db } from "../store/transaction.ts";

/** By node, what it may go on running once its assignment is replaced: that bundle, and an earlier one that still runs. */
export async function earlierShas(db: Db, stack: string, nodeIds: readonly string[]): Promise<Map<string, string>> {
  const rows = await db
    .selectFrom("assignments as a")
    .leftJoin("node_stacks as o", (join) => join.onRef("o.node_id", "=", "a.node_id").onRef("o.stack", "=", "a.stack"))
    .select(["a.node_id", "a.sha", "a.earlier_shas", "o.running_sha"])
    .where("a.stack", "=", stack)
    .where("a.node_id", "in", nodeIds)
    .execute();
  return new Map(
    rows.map(({ node_id, sha, earlier_shas, running_sha }) => {
      const running = (JSON.parse(earlier_shas) as string[]).filter((earlier) => earlier === running_sha);
      return [node_id, JSON.stringify([...new Set(sha ? [sha, ...running] : running)])];
    }),
  );
}
