import { type Migrations, primary, required } from "../store/migrate.ts";
import type { Db } from "../store/transaction.ts";

export const firstMigrations: Migrations = {
  async "nodes-1"(db) {
    await db.schema
      .createTable("environments")
      .addColumn("env_id", "text", primary)
      .addColumn("production", "integer", required)
      .addColumn("created_at", "bigint", required)
      .execute();
    await (db as unknown as Db)
      .insertInto("environments")
      .values({ env_id: "default", production: 1, created_at: 0 })
      .execute();
    await db.schema
      .createTable("nodes")
      .addColumn("node_id", "text", primary)
      .addColumn("env_id", "text", required)
      .addColumn("labels", "text", required)
      .addColumn("created_at", "bigint", required)
      .addColumn("enrolled_at", "bigint")
      .addColumn("revoked_at", "bigint")
      .addColumn("boot_id", "text")
      .addColumn("agent_version", "text")
      .addColumn("host", "text")
      .addColumn("checkin_hash", "text")
      .execute();
    await db.schema.createIndex("nodes_by_env").on("nodes").columns(["env_id"]).execute();
    await db.schema
      .createTable("presence")
      .addColumn("node_id", "text", primary)
      .addColumn("seen_at", "bigint", required)
      .addColumn("free_bytes", "bigint")
      .execute();
  },

  async "bundles-1"(db, portable) {
    await db.schema
      .createTable("bundles")
      .addColumn("env_id", "text", required)
      .addColumn("sha", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("manifest", "text", required)
      .addColumn("signed", "integer", required)
      .addColumn("archive_id", "text", required)
      .addColumn("size_bytes", "bigint", required)
      .addColumn("uploaded_at", "bigint", required)
      .addPrimaryKeyConstraint("bundles_key", ["env_id", "sha"])
      .execute();
    await db.schema
      .createTable("bundle_chunks")
      .addColumn("archive_id", "text", required)
      .addColumn("seq", "integer", required)
      .addColumn("written_at", "bigint", required)
      .addColumn("data", portable.bytes, required)
      .addPrimaryKeyConstraint("bundle_chunks_key", ["archive_id", "seq"])
      .execute();
  },

  async "stacks-1"(db) {
    await db.schema
      .createTable("stacks")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("generation", "bigint", required)
      .addColumn("frozen", "integer", required)
      .addPrimaryKeyConstraint("stacks_key", ["env_id", "stack"])
      .execute();
    await db.schema
      .createTable("targets")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("labels", "text", required)
      .addColumn("sha", "text", required)
      .addColumn("generation", "bigint", required)
      .addColumn("allow_rollback", "integer", required)
      .addPrimaryKeyConstraint("targets_key", ["env_id", "stack", "labels"])
      .execute();
    await db.schema
      .createTable("vars")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("node_id", "text", required)
      .addColumn("name", "text", required)
      .addColumn("value", "text", required)
      .addPrimaryKeyConstraint("vars_key", ["env_id", "stack", "node_id", "name"])
      .execute();
    await db.schema
      .createTable("assignments")
      .addColumn("node_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("env_id", "text", required)
      .addColumn("action", "text", required)
      .addColumn("sha", "text")
      .addColumn("generation", "bigint", required)
      .addColumn("vars", "text", required)
      .addColumn("allow_rollback", "integer", required)
      .addColumn("purge_volumes", "integer", required)
      .addColumn("retained", "integer", required)
      .addColumn("release_id", "text")
      .addColumn("assigned_at", "bigint", required)
      .addPrimaryKeyConstraint("assignments_key", ["node_id", "stack"])
      .execute();
    await db.schema.createIndex("assignments_by_stack").on("assignments").columns(["env_id", "stack"]).execute();
    await db.schema
      .createTable("changes")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("generation", "bigint", required)
      .addColumn("kind", "text", required)
      .addColumn("sha", "text")
      .addColumn("actor", "text", required)
      .addColumn("node_count", "integer", required)
      .addColumn("at", "bigint", required)
      .addPrimaryKeyConstraint("changes_key", ["env_id", "stack", "generation"])
      .execute();
  },

  async "observations-1"(db, portable) {
    await db.schema
      .createTable("node_stacks")
      .addColumn("node_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("env_id", "text", required)
      .addColumn("status", "text")
      .addColumn("running_sha", "text")
      .addColumn("released_generation", "bigint")
      .addColumn("report", "text")
      .addColumn("report_at", "bigint")
      .addColumn("verdict", "text")
      .addColumn("verdict_generation", "bigint")
      .addPrimaryKeyConstraint("node_stacks_key", ["node_id", "stack"])
      .execute();
    await db.schema.createIndex("node_stacks_by_stack").on("node_stacks").columns(["env_id", "stack"]).execute();
    await db.schema
      .createTable("applied_releases")
      .addColumn("node_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("sha", "text", required)
      .addColumn("env_id", "text", required)
      .addColumn("release_id", "text")
      .addColumn("position", "bigint", required)
      .addColumn("withdrawn", "integer", required)
      .addPrimaryKeyConstraint("applied_releases_key", ["node_id", "stack", "sha"])
      .execute();
    await db.schema
      .createIndex("applied_releases_by_stack")
      .on("applied_releases")
      .columns(["env_id", "stack"])
      .execute();
    await db.schema
      .createTable("reports")
      .$call(portable.serial("id"))
      .addColumn("at", "bigint", required)
      .addColumn("env_id", "text", required)
      .addColumn("node_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("generation", "bigint")
      .addColumn("result", "text", required)
      .addColumn("body", "text", required)
      .addColumn("log_tail", "text", required)
      .execute();
    await db.schema.createIndex("reports_by_node").on("reports").columns(["node_id", "stack", "id"]).execute();
    await db.schema.createIndex("reports_by_stack").on("reports").columns(["env_id", "stack", "generation"]).execute();
  },

  async "generations-1"(db) {
    await db.schema.createTable("first_generation").addColumn("generation", "bigint", primary).execute();
    await (db as unknown as Db).insertInto("first_generation").values({ generation: 1 }).execute();
  },

  async "losses-1"(db) {
    await db.schema.alterTable("node_stacks").addColumn("accepted_loss", "text").execute();
  },

  async "published-1"(db) {
    await db.schema.alterTable("assignments").addColumn("published", "bigint").execute();
    await db.schema.alterTable("assignments").addColumn("pull", "integer").execute();
  },
};
