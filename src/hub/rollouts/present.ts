import type { Tx } from "../store/transaction.ts";
import { presentTerm } from "./leader.ts";
import { placementOf } from "./placement.ts";
import type { Present } from "./rules/authority.ts";
import type { RolloutRow } from "./tables.ts";

export async function readPresent(tx: Tx, rollout: RolloutRow): Promise<Present> {
  const nodes = await tx.db
    .selectFrom("rollout_members")
    .innerJoin("nodes", "nodes.node_id", "rollout_members.node_id")
    .select(["nodes.node_id", "nodes.boot_id"])
    .where("rollout_id", "=", rollout.id)
    .where("env_id", "=", rollout.env_id)
    .where("revoked_at", "is", null)
    .execute();
  return {
    term: await presentTerm(tx.db),
    placement: (await placementOf(tx, rollout)).digest,
    boots: new Map(nodes.flatMap(({ node_id, boot_id }) => (boot_id ? [[node_id, boot_id]] : []))),
  };
}
