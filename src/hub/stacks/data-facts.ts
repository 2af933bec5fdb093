import type { NodeGroup } from "../../protocol/preview.ts";
import { readStatus } from "../checkin/status.ts";
import type { Db } from "../store/transaction.ts";
import { NEVER_APPLIED } from "./applied-releases.ts";

type DataFacts = Pick<NodeGroup, "data" | "edited" | "undoing">;

/** By node: what a dry run of the bundle `sha` needs to foresee that node's data guard. */
export async function dataFacts(db: Db, env_id: string, stack: string, sha: string): Promise<Map<string, DataFacts>> {
  const rows = await db
    .selectFrom("node_stacks as o")
    .leftJoin("applied_releases as r", (join) =>
      join.onRef("r.node_id", "=", "o.node_id").onRef("r.stack", "=", "o.stack").on("r.sha", "=", sha),
    )
    .select(["o.node_id", "o.status", "o.running_sha", "r.position"])
    .where((eb) => eb.and({ "o.env_id": env_id, "o.stack": stack }))
    .execute();
  return new Map(
    rows.map(({ node_id, status, running_sha, position }) => {
      const { data, edited } = readStatus(status);
      const undoing = position !== null && position > NEVER_APPLIED && running_sha !== sha;
      return [node_id, { ...(data?.length && { data }), edited, ...(undoing && { undoing }) }];
    }),
  );
}
