import { accessMigrations } from "../access/migrations.ts";
import type { AccessTables } from "../access/tables.ts";
import { type BackupTables, backupMigrations } from "../backup/tables.ts";
import { type MetricsTables, metricsMigrations } from "../metrics/tables.ts";
import { type PlacementTables, placementMigrations } from "../placement/tables.ts";
import { rolloutMigrations } from "../rollout/migrations.ts";
import type { RolloutTables } from "../rollout/tables.ts";
import { tenancyMigrations } from "../tenancy/migrations.ts";
import { archiveMigrations } from "../tenancy/plain-archives.ts";
import type { TenancyTables } from "../tenancy/tables.ts";
import { type TlsTables, tlsMigrations } from "../tls/tables.ts";
import { vaultMigrations } from "../vault/migrations.ts";
import type { VaultTables } from "../vault/tables.ts";
import type { Migrations } from "./migrate.ts";
import { wakeupMigrations } from "./wakeups.ts";

/** Every area's tables. Both databases hold times as milliseconds, flags as 0 or 1, and structures as JSON text. */
export interface Tables
  extends TenancyTables,
    AccessTables,
    TlsTables,
    VaultTables,
    BackupTables,
    MetricsTables,
    PlacementTables,
    RolloutTables {}

/** Every area's migrations, in the order in which they run. */
export const migrations: Migrations = {
  ...tenancyMigrations,
  ...accessMigrations,
  ...tlsMigrations,
  ...vaultMigrations,
  ...backupMigrations,
  ...placementMigrations,
  ...rolloutMigrations,
  ...metricsMigrations,
  ...wakeupMigrations,
  ...archiveMigrations,
};
