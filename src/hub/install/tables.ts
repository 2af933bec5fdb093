import type { Package } from "../../protocol/packages.ts";
import { type Migrations, primary, required } from "../store/migrate.ts";

export interface InstallTables {
  /** Their bytes are in `bundle_chunks`. A later upload has a higher `seq`, whatever the clock says. */
  packages: Package & { archive_id: string; seq: number };
  invites: {
    id: string;
    /** SHA-256 of its secret, which is not kept. */
    hash: string;
    env_id: string;
    /** JSON. */
    labels: string;
    /** What the ids of its nodes start with, in place of their hosts' names. */
    prefix: string | null;
    count: number;
    used: number;
    auto_approve: number;
    created_by: string;
    created_at: number;
    expires_at: number;
    revoked_at: number | null;
  };
  /** The hosts that came by an invite. One with no grant is no node yet: it has no row anywhere else. */
  invited_hosts: {
    node_id: string;
    env_id: string;
    invite_id: string;
    public_key: string;
    /** A digest of what tells the host from its clones. */
    machine: string;
    hostname: string;
    address: string | null;
    asked_at: number;
    /** The grant that its approval made, which its key fetches. */
    grant_jti: string | null;
  };
}

export const installMigrations: Migrations = {
  async "packages-1"(db) {
    await db.schema
      .createTable("packages")
      .addColumn("sha256", "text", primary)
      .addColumn("version", "text", required)
      .addColumn("arch", "text", required)
      .addColumn("node", "text", required)
      .addColumn("build", "text", required)
      .addColumn("size", "bigint", required)
      .addColumn("archive_id", "text", required)
      .addColumn("seq", "integer", required)
      .execute();
  },

  async "invites-1"(db) {
    await db.schema
      .createTable("invites")
      .addColumn("id", "text", primary)
      .addColumn("hash", "text", (column) => column.notNull().unique())
      .addColumn("env_id", "text", required)
      .addColumn("labels", "text", required)
      .addColumn("prefix", "text")
      .addColumn("count", "integer", required)
      .addColumn("used", "integer", required)
      .addColumn("auto_approve", "integer", required)
      .addColumn("created_by", "text", required)
      .addColumn("created_at", "bigint", required)
      .addColumn("expires_at", "bigint", required)
      .addColumn("revoked_at", "bigint")
      .execute();
    await db.schema
      .createTable("invited_hosts")
      .addColumn("node_id", "text", primary)
      .addColumn("env_id", "text", required)
      .addColumn("invite_id", "text", required)
      .addColumn("public_key", "text", (column) => column.notNull().unique())
      .addColumn("machine", "text", required)
      .addColumn("hostname", "text", required)
      .addColumn("address", "text")
      .addColumn("asked_at", "bigint", required)
      .addColumn("grant_jti", "text")
      .execute();
  },
};
