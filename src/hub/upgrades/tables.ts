import { type Migrations, required } from "../store/migrate.ts";

export interface UpgradeTables {
  /** One for each package and key. `body` is the JSON `PackageSignature`. */
  package_signatures: { sha256: string; public_key: string; body: string };
}

export const upgradeMigrations: Migrations = {
  async "upgrades-1"(db) {
    await db.schema
      .createTable("package_signatures")
      .addColumn("sha256", "text", required)
      .addColumn("public_key", "text", required)
      .addColumn("body", "text", required)
      .addPrimaryKeyConstraint("package_signatures_key", ["sha256", "public_key"])
      .execute();
    await db.schema.alterTable("rollout_members").addColumn("upgrade", "text").execute();
  },
};
