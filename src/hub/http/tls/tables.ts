import { type Migrations, primary, required } from "../../store/migrate.ts";

export interface TlsTables {
  /**
   * At most one row. `key` is encrypted with the keyring's data key. `pinned_url` is the address that nodes are given
   * with it: empty for none, and null where 0.1.0 left no record.
   */
  tls_authority: { id: number; cert: string; key: string; pinned_url: string | null };
  /** `account_key`, `key` and `proof` are encrypted likewise. No hub orders before `next_try_at`. */
  acme_certificates: Record<"name" | "directory" | "account_key", string> &
    Record<"cert" | "key" | "proof", string | null> & { next_try_at: number };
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

export const acmeMigrations: Migrations = {
  async "acme-1"(db) {
    await db.schema.alterTable("tls_authority").addColumn("pinned_url", "text").execute();
    await db.schema
      .createTable("acme_certificates")
      .addColumn("name", "text", required)
      .addColumn("directory", "text", required)
      .addColumn("account_key", "text", required)
      .addColumn("cert", "text")
      .addColumn("key", "text")
      .addColumn("proof", "text")
      .addColumn("next_try_at", "bigint", required)
      .addPrimaryKeyConstraint("acme_certificates_key", ["name", "directory"])
      .execute();
  },
};
