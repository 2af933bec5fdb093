import { type Migrations, primary, required } from "../store/migrate.ts";
import type { Db } from "../store/transaction.ts";

export const rolloutMigrations: Migrations = {
  async "leadership-1"(db) {
    await db.schema
      .createTable("leadership")
      .addColumn("id", "integer", primary)
      .addColumn("term", "bigint", required)
      .addColumn("holder", "text")
      .addColumn("beat", "bigint", required)
      .execute();
    await (db as unknown as Db).insertInto("leadership").values({ id: 1, term: 0, holder: null, beat: 0 }).execute();
  },

  async "rollouts-1"(db) {
    await db.schema
      .createTable("rollouts")
      .addColumn("id", "text", primary)
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("kind", "text", required)
      .addColumn("sha", "text")
      .addColumn("generation", "bigint", required)
      .addColumn("actor", "text", required)
      .addColumn("settings", "text", required)
      .addColumn("phase", "text", required)
      .addColumn("stage", "text", required)
      .addColumn("step", "integer", required)
      .addColumn("since", "bigint")
      .addColumn("deadline_at", "bigint")
      .addColumn("paused_at", "bigint")
      .addColumn("detail", "text", required)
      .addColumn("outcome", "text")
      .addColumn("head_sequence", "bigint", required)
      .addColumn("head_digest", "text", required)
      .addColumn("created_at", "bigint", required)
      .addColumn("ended_at", "bigint")
      .execute();
    await db.schema.createIndex("rollouts_by_stack").on("rollouts").columns(["env_id", "stack"]).execute();
    await db.schema.createIndex("rollouts_by_end").on("rollouts").columns(["ended_at"]).execute();
    await db.schema
      .createTable("rollout_members")
      .addColumn("rollout_id", "text", required)
      .addColumn("node_id", "text", required)
      .addColumn("wave", "integer", required)
      .addColumn("witness", "integer", required)
      .addColumn("sha", "text")
      .addColumn("generation", "bigint")
      .addColumn("prior_sha", "text")
      .addColumn("prior_release_id", "text")
      .addColumn("earlier", "text")
      .addColumn("return_generation", "bigint")
      .addColumn("boot_id", "text")
      .addColumn("runtime_id", "text")
      .addColumn("heard_sequence", "bigint", required)
      .addPrimaryKeyConstraint("rollout_members_key", ["rollout_id", "node_id"])
      .execute();
    await db.schema
      .createTable("rollout_appends")
      .addColumn("rollout_id", "text", required)
      .addColumn("sequence", "bigint", required)
      .addColumn("entry", "text", required)
      .addColumn("digest", "text", required)
      .addPrimaryKeyConstraint("rollout_appends_key", ["rollout_id", "sequence"])
      .execute();
  },
};
