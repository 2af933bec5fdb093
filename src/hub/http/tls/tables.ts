import { type Migrations, primary, required } from "../../store/migrate.ts";

export interface TlsTables {
  /** At most one row. `key` is encrypted with the keyring's data key. */
  tls_authority: { id: number; cert: string; key: string };
}

export const tlsMigrations: Migrations = {
  async "tls-1"(db) {
    await db.schema
      .createTable("tls_authority")
      .addColumn("id", "integer", primary)
      .addColumn("cert", "text", required)
      .addColumn("key", "text", required)
      .execute();
  },
};
