import { sql } from "kysely";
import { type Migrations, primary, required } from "../store/migrate.ts";
import type { Role } from "./credentials/jwts.ts";

export interface VaultTables {
  /** One row. `content` is JSON, encrypted with the master key when `wrapped`. */
  keyring: { id: number; content: string; wrapped: number };
  /** A node with no row has no credentials at all. */
  enrolments: {
    node_id: string;
    env_id: string;
    /** The latest grant, until it is used. */
    offered_jti: string | null;
    /** The grant that enrolled the node. All of its tokens name it, leased ones too. */
    grant_jti: string | null;
    public_key: string | null;
    /** The latest token from that grant that the node has shown to be its own. */
    token_hash: string | null;
    /** An outside vault's identity for this enrolment. */
    entity_id: string | null;
  };
  /** For the rate limit, and so that no signed request works twice. */
  leases: { nonce_hash: string; node_id: string; grant_jti: string; at: number };
  /** Ended enrolments whose tokens the outside vault has yet to be told to refuse. */
  retired_entities: { entity_id: string; node_id: string };

  /** The built-in store's tokens. */
  vault_tokens: {
    hash: string;
    node_id: string;
    env_id: string;
    grant_jti: string;
    role: Role;
    /** The JWT that it was traded for. */
    login_jti: string;
    ttl_s: number;
    created_at: number;
    expires_at: number;
    max_expires_at: number;
  };
  secret_versions: {
    env_id: string;
    path: string;
    version: number;
    /** An encrypted JSON object; null once erased. A version that is deleted keeps it until the room is needed. */
    content: string | null;
    created_at: number;
    deleted_at: number | null;
  };
}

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
