import { errnoOf, Failure, messageOf } from "../../core/failure.ts";

/** How long a write waits for another before the database counts as busy. */
export const LOCK_TIMEOUT_MS = 30_000;
/** A standby, as during a failover. */
export const READ_ONLY = "25006";

/** PostgreSQL's classes for connections, resources and shutdown, its conflicts and time limits; then the system's own. */
const DATABASE_AWAY =
  /^(08|53|57|55P03|40001|40P01|25006|25P03|ECONN|EPIPE|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|ENOTFOUND|EAI_AGAIN)/;
const DATABASE_AWAY_TEXT = /connection terminated|connection error|timeout|database is locked|disk is full|disk I\/O/i;

export function isDatabaseAway(error: unknown): boolean {
  return DATABASE_AWAY.test(errnoOf(error) ?? "") || DATABASE_AWAY_TEXT.test(messageOf(error));
}

export function isDiskFull(error: unknown): boolean {
  return /^(53100|ENOSPC|EDQUOT)$/.test(errnoOf(error) ?? "") || /disk is full/.test(messageOf(error));
}

/** SQLite calls it an I/O error when a quota is reached, or when its shared memory file cannot grow. */
export function mayBeDiskFull(error: unknown): boolean {
  return isDiskFull(error) || /disk I\/O/.test(messageOf(error));
}

/** In words for any caller: the error itself may name hosts and users. */
export function whyAway(error: unknown): string {
  if (isDiskFull(error)) return "its disk is full";
  return errnoOf(error) === READ_ONLY ? "its database is read-only" : "its database is away";
}

export function diskFull(fact = "The hub's disk is full, so it takes only what stops or undoes something."): Failure {
  return new Failure("DISK_FULL", fact, {
    remedy: "Free some space there, or restart the hub with a lower `--limit bundles_per_stack`.",
  });
}

/** Names the reason why a database did not open. A URL is never quoted, for it may hold a password. */
export function openFailure(error: unknown, sqliteFile: string | undefined): Failure {
  if (error instanceof Failure) return error;
  const fact = `Cannot open ${sqliteFile ?? "the PostgreSQL database"}: ${messageOf(error) || errnoOf(error)}.`;
  if (sqliteFile && isDiskFull(error)) {
    const remedy = "Free 32 MiB on that disk, and delete none of the hub's files: hub.db-wal is part of the database.";
    return new Failure("HUB_UNAVAILABLE", fact, { remedy });
  }
  if (isDatabaseAway(error))
    return new Failure("HUB_UNAVAILABLE", fact, { remedy: "Check that it is up, takes writes, and has room." });
  if (!sqliteFile && /SSL|TLS|certificate|encryption/i.test(fact))
    return new Failure("CONFIG_INVALID", fact, { remedy: "Check sslmode and sslrootcert in --database-url." });
  if (!sqliteFile)
    return new Failure("CONFIG_INVALID", fact, {
      remedy: "Check --database-url, and that its user may create tables.",
    });
  return /not a database|malformed/.test(fact)
    ? new Failure("STATE_DAMAGED", fact, { remedy: "Move it aside, and run `tugd hub restore`." })
    : new Failure("FILE_ACCESS", fact, { remedy: "Check the path and its permissions.", cause: error });
}
