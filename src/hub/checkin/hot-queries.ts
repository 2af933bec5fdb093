import { prepared } from "../store/prepared.ts";
import type { Db } from "../store/transaction.ts";

// All that an unchanged check-in asks of the database.

export const nodeById = prepared((db, nodeId: string) =>
  db
    .selectFrom("nodes")
    .leftJoin("placement_ledgers", "placement_ledgers.env_id", "nodes.env_id")
    .selectAll("nodes")
    .select("digest as placement_digest")
    .where("node_id", "=", nodeId),
);

export const specRowsOf = prepared((db, nodeId: string) =>
  db
    .selectFrom("node_specs as a")
    .innerJoin("stacks as s", (join) => join.onRef("s.env_id", "=", "a.env_id").onRef("s.stack", "=", "a.stack"))
    .leftJoin("node_stacks as o", (join) => join.onRef("o.node_id", "=", "a.node_id").onRef("o.stack", "=", "a.stack"))
    .select(["a.stack", "a.generation", "a.sha", "a.vars", "a.terms", "a.named", "a.hold", "a.assigned_at"])
    .select([
      "s.frozen",
      "s.several_nodes",
      "o.released_generation",
      "o.accepted_loss",
      "o.check_images",
      "o.lead_since",
      "o.proven_generation",
    ])
    // A status is large, and only matters where nothing is to run or nothing does.
    .select((eb) =>
      eb
        .case()
        .when(eb.or([eb("a.sha", "is", null), eb("o.running_sha", "is", null)]))
        .then(eb.ref("o.status"))
        .end()
        .as("status"),
    )
    // Spares most check-ins the query for their rollouts.
    .select(membershipsOf(db, nodeId).select("id").limit(1).as("some_rollout"))
    .where("a.node_id", "=", nodeId)
    .orderBy("a.stack"),
);

/** Only while a node has yet to carry its spec out. */
export const pinsOf = prepared((db, envId: string, stack: string, id: string) =>
  db
    .selectFrom("image_pins")
    .select("pins")
    .where("env_id", "=", envId)
    .where("stack", "=", stack)
    .where((eb) => eb("id", "=", eb.cast<number>(eb.val(id), "bigint"))),
);

/** The rollouts under way in which a node takes part. */
function membershipsOf(db: Db, nodeId: string) {
  return db
    .selectFrom("rollouts")
    .innerJoin("rollout_members", "rollout_id", "id")
    .where("ended_at", "is", null)
    .where("outcome", "is", null)
    .where("rollout_members.node_id", "=", nodeId);
}

export const rolloutsOf = prepared((db, nodeId: string) =>
  membershipsOf(db, nodeId).selectAll("rollouts").select(["wave", "witness", "boot_id", "runtime_id"]).orderBy("id"),
);
