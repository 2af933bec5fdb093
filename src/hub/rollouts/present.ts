import { hashJson } from "../../core/canonical-json.ts";
import { placementOf as stackPlacement } from "../placement/stored-state.ts";
import type { Tx } from "../store/transaction.ts";
import { presentTerm } from "./leader.ts";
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

export interface Placement {
  readonly revision: number;
  /** Of this stack's entry alone, so that a save which leaves it alone fences nothing. null when it is not placed. */
  readonly digest: string | null;
  readonly competing: readonly string[];
}

/** What the plan means for a rollout. It holds for as long as `tx` has the environment's lock. */
export async function placementOf(tx: Tx, { env_id, stack }: Pick<RolloutRow, "env_id" | "stack">): Promise<Placement> {
  const { revision, deployment, reservations, move } = await stackPlacement(tx.db, env_id, stack);
  return {
    revision,
    digest: deployment ? hashJson(deployment) : null,
    competing: [
      ...reservations.map(({ node }) => `${node} holds a reservation for ${stack}`),
      ...(move ? [`${stack} is moving from ${move.from} to ${move.to}`] : []),
    ],
  };
}
