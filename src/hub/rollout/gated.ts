import type { Db } from "../store/transaction.ts";
import type { MemberRow } from "./tables.ts";

/** The node's place in a lockstep that is under way, if it has one. Its assignment is then no order to start anything. */
export function gatedMember(db: Db, stack: string, nodeId: string): Promise<Pick<MemberRow, "prior_sha"> | undefined> {
  return db
    .selectFrom("rollouts")
    .innerJoin("rollout_members", "rollout_id", "id")
    .select("prior_sha")
    .where((eb) => eb.and({ stack, node_id: nodeId, kind: "lockstep", witness: 0 }))
    .where("outcome", "is", null)
    .executeTakeFirst();
}
