import { type SignInTables, signInMigrations } from "../auth/sign-in-tables.ts";
import { type AccessTables, accessMigrations } from "../auth/tables.ts";
import { type BackupTables, backupMigrations, scheduleMigrations } from "../backup/tables.ts";
import { archiveMigrations } from "../bundles/plain-archives.ts";
import { type DeclaredTables, declaredMigrations } from "../declared/tables.ts";
import { acmeMigrations, type TlsTables, tlsMigrations } from "../http/tls/tables.ts";
import { type ImageTables, imageMigrations } from "../images/tables.ts";
import { type InstallTables, installMigrations } from "../install/tables.ts";
import { type MetricsTables, metricsMigrations } from "../metrics/tables.ts";
import { type UsageTables, usageMigrations } from "../nodes/tables.ts";
import { type NotifyTables, notifyMigrations } from "../notify/tables.ts";
import { type PlacementTables, placementMigrations } from "../placement/tables.ts";
import { specMigrations } from "../reconcile/migration.ts";
import {
  commitMigrations,
  historyMigrations,
  moveMigrations,
  type SpecTables,
  windowMigrations,
} from "../reconcile/tables.ts";
import type { RolloutTables } from "../rollouts/tables.ts";
import { rolloutMigrations } from "../rollouts/tables.ts";
import { type VaultTables, vaultMigrations } from "../secrets/tables.ts";
import { type SourceTables, sourceMigrations } from "../sources/tables.ts";
import { firstMigrations } from "../stacks/migrations.ts";
import type { NodeTables } from "../stacks/tables.ts";
import { runMigrations } from "../status/runs.ts";
import { type StatusTables, statusMigrations } from "../status/tables.ts";
import { loanMigrations, type TaskTables, taskKeyMigrations, taskMigrations } from "../tasks/tables.ts";
import { type UpgradeTables, upgradeMigrations } from "../upgrades/tables.ts";
import { type EventTables, eventMigrations } from "./event-log.ts";
import type { Migrations } from "./migrate.ts";
import { wakeupMigrations } from "./wakeups.ts";

/** Every module's tables. Both databases hold times as milliseconds, flags as 0 or 1, and structures as JSON text. */
export interface Tables
  extends NodeTables,
    UsageTables,
    SpecTables,
    ImageTables,
    InstallTables,
    DeclaredTables,
    SourceTables,
    TaskTables,
    StatusTables,
    AccessTables,
    SignInTables,
    EventTables,
    TlsTables,
    VaultTables,
    BackupTables,
    MetricsTables,
    NotifyTables,
    PlacementTables,
    UpgradeTables,
    RolloutTables {}

/** Every module's migrations, in the order in which they run. */
export const migrations: Migrations = {
  ...firstMigrations,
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
  ...taskMigrations,
  ...notifyMigrations,
  ...windowMigrations,
  ...imageMigrations,
  ...runMigrations,
  ...commitMigrations,
  ...declaredMigrations,
  ...sourceMigrations,
  ...loanMigrations,
  ...scheduleMigrations,
  ...moveMigrations,
  ...installMigrations,
  ...acmeMigrations,
  ...usageMigrations,
  ...historyMigrations,
  ...taskKeyMigrations,
  ...signInMigrations,
  ...upgradeMigrations,
};
