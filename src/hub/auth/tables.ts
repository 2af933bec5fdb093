import { sql } from "kysely";
import type { Role } from "../../protocol/operator.ts";
import { type Migrations, primary, required } from "../store/migrate.ts";

export interface AccessTables {
  operator_tokens: {
    name: string;
    /** SHA-256 of the token, which is not kept. */
    hash: string;
    role: Role;
    /** JSON lists; an empty one sets no limit. */
    envs: string;
    stacks: string;
    privileged: number;
    created_by: string;
    created_at: number;
    expires_at: number | null;
    revoked_at: number | null;
  };
  /** The login lines that have not been used. `hash` is of the line's code, and `name` is its token's. */
  login_codes: { hash: string; name: string; salt: string; expires_at: number };
  /** The bundles that were published, and not only uploaded. */
  published: {
    env_id: string;
    sha: string;
    stack: string;
    /** Only tokens that are limited to stacks have published it. */
    limited: number;
    /** JSON: hashes of the volumes, networks and the like that it has outside its stack, as nodes resolved them. */
    shared: string;
  };
  /** The vars and secrets that a token limited to stacks was the last to change. */
  limited_values: {
    env_id: string;
    stack: string;
    kind: "var" | "secret";
    /** A var's name and its node, which is empty for all; or a secret's key and its path. */
    name: string;
    place: string;
  };
}

export const accessMigrations: Migrations = {
  async "tokens-1"(db) {
    await db.schema
      .createTable("operator_tokens")
      .addColumn("name", "text", primary)
      .addColumn("hash", "text", required)
      .addColumn("role", "text", required)
      .addColumn("envs", "text", required)
      .addColumn("stacks", "text", required)
      .addColumn("privileged", "integer", required)
      .addColumn("created_by", "text", required)
      .addColumn("created_at", "bigint", required)
      .addColumn("expires_at", "bigint")
      .addColumn("revoked_at", "bigint")
      .execute();
    await db.schema.createIndex("operator_tokens_by_hash").unique().on("operator_tokens").columns(["hash"]).execute();
  },

  async "events-1"(db, portable) {
    await db.schema
      .createTable("events")
      .$call(portable.serial("id"))
      .addColumn("at", "bigint", required)
      .addColumn("actor", "text", required)
      .addColumn("kind", "text", required)
      .addColumn("level", "text", required)
      .addColumn("env_id", "text")
      .addColumn("stack", "text")
      .addColumn("node_id", "text")
      .addColumn("detail", "text", required)
      .execute();
    await db.schema.createIndex("events_by_stack").on("events").columns(["env_id", "stack", "id"]).execute();
    await db.schema.createIndex("events_by_node").on("events").columns(["node_id", "id"]).execute();
  },

  async "limits-1"(db) {
    await db.schema
      .createTable("published")
      .addColumn("env_id", "text", required)
      .addColumn("sha", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("limited", "integer", required)
      .addColumn("shared", "text", required)
      .addPrimaryKeyConstraint("published_key", ["env_id", "sha"])
      .execute();
    // No token was limited in this way before, so what the hub holds counts as a wider token's.
    await sql`insert into published (env_id, sha, stack, limited, shared)
      select env_id, sha, stack, 0, '[]' from bundles`.execute(db);
    await db.schema
      .createTable("limited_values")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("kind", "text", required)
      .addColumn("name", "text", required)
      .addColumn("place", "text", required)
      .addPrimaryKeyConstraint("limited_values_key", ["env_id", "stack", "kind", "name", "place"])
      .execute();
  },

  async "logins-1"(db) {
    await db.schema
      .createTable("login_codes")
      .addColumn("hash", "text", primary)
      .addColumn("name", "text", required)
      .addColumn("salt", "text", required)
      .addColumn("expires_at", "bigint", required)
      .execute();
  },
};
