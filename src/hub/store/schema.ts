import { accessMigrations } from "../access/migrations.ts";
import type { AccessTables } from "../access/tables.ts";
import { tenancyMigrations } from "../tenancy/migrations.ts";
import type { TenancyTables } from "../tenancy/tables.ts";
import type { Migrations } from "./migrate.ts";

/** Every area's tables. Both databases hold times as milliseconds, flags as 0 or 1, and structures as JSON text. */
export interface Tables extends TenancyTables, AccessTables {}

/** Every area's migrations, in the order in which they run. */
export const migrations: Migrations = {
  ...tenancyMigrations,
  ...accessMigrations,
};
