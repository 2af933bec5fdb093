import { type Migrations, primary } from "../store/migrate.ts";

export interface BackupTables {
  /** Every backup holds a row, and so does a hub that was started from one, until the operator accepts it. */
  restores: {
    taken_at: number;
    /** When a hub first started from it. */
    started_at: number | null;
  };
}

export const backupMigrations: Migrations = {
  async "restores-1"(db) {
    await db.schema
      .createTable("restores")
      .addColumn("taken_at", "bigint", primary)
      .addColumn("started_at", "bigint")
      .execute();
  },
};
