import type { Selectable } from "kysely";
import type { ChannelType } from "../../protocol/notify.ts";
import { type Migrations, primary, required } from "../store/migrate.ts";

export interface NotifyTables {
  channels: {
    name: string;
    type: ChannelType;
    /** JSON with the URL and a webhook's secret, encrypted. */
    credentials: string;
    /** JSON lists. */
    envs: string;
    kinds: string;
    /** The last event that `feed` has taken in. */
    last_event: number;
    /** JSON: a `Feed`. */
    feed: string;
    created_by: string;
    created_at: number;
  };
  /** The warnings that are in force, so that each is logged once, by one hub, and so is its end. */
  warnings: {
    kind: string;
    /** A token's name, a certificate's fingerprint, a node, or a node and its stack. */
    subject: string;
    env_id: string | null;
    stack: string | null;
    node_id: string | null;
    /** When it was last found to hold. */
    seen_at: number;
  };
}

export type ChannelRow = Selectable<NotifyTables["channels"]>;

export const notifyMigrations: Migrations = {
  async "notify-1"(db) {
    await db.schema
      .createTable("channels")
      .addColumn("name", "text", primary)
      .addColumn("type", "text", required)
      .addColumn("credentials", "text", required)
      .addColumn("envs", "text", required)
      .addColumn("kinds", "text", required)
      .addColumn("last_event", "bigint", required)
      .addColumn("feed", "text", required)
      .addColumn("created_by", "text", required)
      .addColumn("created_at", "bigint", required)
      .execute();
    await db.schema
      .createTable("warnings")
      .addColumn("kind", "text", required)
      .addColumn("subject", "text", required)
      .addColumn("env_id", "text")
      .addColumn("stack", "text")
      .addColumn("node_id", "text")
      .addColumn("seen_at", "bigint", required)
      .addPrimaryKeyConstraint("warnings_key", ["kind", "subject"])
      .execute();
  },
};
