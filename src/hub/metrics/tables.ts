import { type Migrations, required } from "../store/migrate.ts";

export interface MetricsTables {
  /** Counters are stored, so that they survive a restart and every hub on one database tells the same. */
  counters: { env_id: string; stack: string; name: string; value: number };
}

export const metricsMigrations: Migrations = {
  async "metrics-1"(db) {
    await db.schema
      .createTable("counters")
      .addColumn("env_id", "text", required)
      .addColumn("stack", "text", required)
      .addColumn("name", "text", required)
      .addColumn("value", "bigint", required)
      .addPrimaryKeyConstraint("counters_key", ["env_id", "stack", "name"])
      .execute();
  },
};
