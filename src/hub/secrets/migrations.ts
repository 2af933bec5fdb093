import { sql } from "kysely";
import { type Migrations, primary, required } from "../store/migrate.ts";

export const vaultMigrations: Migrations = {
  async "credentials-1"(db) {
    await db.schema
      .createTable("keyring")
      .addColumn("id", "integer", primary)
      .addColumn("content", "text", required)
      .addColumn("wrapped", "integer", required)
      .execute();
    await db.schema
      .createTable("enrolments")
      .addColumn("node_id", "text", primary)
      .addColumn("env_id", "text", required)
      .addColumn("offered_jti", "text")
      .addColumn("grant_jti", "text")
      .addColumn("public_key", "text")
      .addColumn("token_hash", "text")
      .addColumn("entity_id", "text")
      .execute();
    await db.schema
      .createTable("leases")
      .addColumn("nonce_hash", "text", primary)
      .addColumn("node_id", "text", required)
      .addColumn("grant_jti", "text", required)
      .addColumn("at", "bigint", required)
      .execute();
    await db.schema.createIndex("leases_by_node").on("leases").columns(["node_id", "at"]).execute();
    await db.schema
      .createTable("retired_entities")
      .addColumn("entity_id", "text", primary)
      .addColumn("node_id", "text", required)
      .execute();
  },

  async "secrets-1"(db) {
    await db.schema
      .createTable("vault_tokens")
      .addColumn("hash", "text", primary)
      .addColumn("node_id", "text", required)
      .addColumn("env_id", "text", required)
      .addColumn("grant_jti", "text", required)
      .addColumn("role", "text", required)
      .addColumn("login_jti", "text", required)
      .addColumn("ttl_s", "integer", required)
      .addColumn("created_at", "bigint", required)
      .addColumn("expires_at", "bigint", required)
      .addColumn("max_expires_at", "bigint", required)
      .execute();
    await db.schema.createIndex("vault_tokens_by_node").on("vault_tokens").columns(["node_id"]).execute();
    await db.schema
      .createTable("secret_versions")
      .addColumn("env_id", "text", required)
      .addColumn("path", "text", required)
      .addColumn("version", "bigint", required)
      .addColumn("content", "text")
      .addColumn("created_at", "bigint", required)
      .addColumn("deleted_at", "bigint")
      .addPrimaryKeyConstraint("secret_versions_key", ["env_id", "path", "version"])
      .execute();
  },

  async "secrets-2"(db) {
    await db.schema
      .alterTable("assignments")
      .addColumn("earlier_shas", "text", (column) => column.notNull().defaultTo("[]"))
      .execute();
    await sql`update assignments set earlier_shas = coalesce((
      select '["' || b.sha || '"]' from node_stacks o
      join bundles b on b.env_id = o.env_id and b.stack = o.stack and b.sha = o.running_sha
      where o.node_id = assignments.node_id and o.stack = assignments.stack), '[]')`.execute(db);
  },
};
