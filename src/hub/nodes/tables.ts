import { type Migrations, primary, required } from "../store/migrate.ts";

export interface UsageTables {
  /** `points` is JSON: the `Point`s of the node's last day, the oldest first. */
  node_usage: { node_id: string; points: string };
}

export const usageMigrations: Migrations = {
  async "usage-1"(db) {
    await db.schema
      .createTable("node_usage")
      .addColumn("node_id", "text", primary)
      .addColumn("points", "text", required)
      .execute();
  },
};
