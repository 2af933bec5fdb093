import type { Db } from "../store/transaction.ts";
import type { MemberRow } from "./tables.ts";

/** The node's place in a rollout that is under way and has reached it. Its assignment is then for no other node. */
export function gatedMember(db: Db, stack: string, nodeId: string): Promise<Pick<MemberRow, "prior_sha"> | undefined> {
  return db
    .selectFrom("rollouts")
    .innerJoin("rollout_members", "rollout_id", "id")
    .select("prior_sha")
    .where((eb) => eb.and({ stack, node_id: nodeId }))
    .where("rollout_members.generation", "is not", null)
    .where("outcome", "is", null)
    .executeTakeFirst();
}
