import { type AccessTables, accessMigrations } from "../auth/tables.ts";
import { type BackupTables, backupMigrations } from "../backup/tables.ts";
import { archiveMigrations } from "../bundles/plain-archives.ts";
import { type StatusTables, statusMigrations } from "../checkin/tables.ts";
import { type TlsTables, tlsMigrations } from "../http/tls/tables.ts";
import { type MetricsTables, metricsMigrations } from "../metrics/tables.ts";
import { type PlacementTables, placementMigrations } from "../placement/tables.ts";
import { specMigrations } from "../reconcile/migration.ts";
import type { SpecTables } from "../reconcile/tables.ts";
import { rolloutMigrations } from "../rollouts/migrations.ts";
import type { RolloutTables } from "../rollouts/tables.ts";
import { type VaultTables, vaultMigrations } from "../secrets/tables.ts";
import { tenancyMigrations } from "../stacks/migrations.ts";
import type { TenancyTables } from "../stacks/tables.ts";
import { type EventTables, eventMigrations } from "./event-log.ts";
import type { Migrations } from "./migrate.ts";
import { wakeupMigrations } from "./wakeups.ts";

/** Every area's tables. Both databases hold times as milliseconds, flags as 0 or 1, and structures as JSON text. */
export interface Tables
  extends TenancyTables,
    SpecTables,
    StatusTables,
    AccessTables,
    EventTables,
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
  ...eventMigrations,
  ...tlsMigrations,
  ...vaultMigrations,
  ...backupMigrations,
  ...placementMigrations,
  ...rolloutMigrations,
  ...metricsMigrations,
  ...wakeupMigrations,
  ...archiveMigrations,
  ...statusMigrations,
  ...specMigrations,
};
