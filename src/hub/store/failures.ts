import { errnoOf, Failure, messageOf } from "../../core/failure.ts";

/** PostgreSQL's classes for connections, resources and shutdown, and its lock timeout; then the system's own. */
const DATABASE_AWAY =
  /^(08|53|57|55P03|40P01|25P03|ECONN|EPIPE|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|ENOTFOUND|EAI_AGAIN)/;
const DATABASE_AWAY_TEXT = /connection terminated|connection error|timeout|database is locked|disk is full|disk I\/O/i;

export function isDatabaseAway(error: unknown): boolean {
  return DATABASE_AWAY.test(errnoOf(error) ?? "") || DATABASE_AWAY_TEXT.test(messageOf(error));
}

/** Names the reason why a database did not open. A URL is never quoted, for it may hold a password. */
export function openFailure(error: unknown, sqliteFile: string | undefined): Failure {
  if (error instanceof Failure) return error;
  const fact = `Cannot open ${sqliteFile ?? "the PostgreSQL database"}: ${messageOf(error) || errnoOf(error)}.`;
  if (isDatabaseAway(error))
    return new Failure("HUB_UNAVAILABLE", fact, { remedy: "Check that it is up, and has room." });
  if (!sqliteFile)
    return new Failure("CONFIG_INVALID", fact, {
      remedy: "Check --database-url, and that its user may create tables.",
    });
  return /not a database|malformed/.test(fact)
    ? new Failure("STATE_DAMAGED", fact, { remedy: "Move it aside, and run `tugd hub restore`." })
    : new Failure("FILE_ACCESS", fact, { remedy: "Check the path and its permissions." });
}
