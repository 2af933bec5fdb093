import { type Kysely, sql } from "kysely";
import { Failure } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import { type Log, silentLog } from "../../platform/log.ts";
import { migrations } from "../store/schema.ts";
import { openStore, type Store } from "../store/store.ts";
import type { Tx } from "../store/transaction.ts";
import type { Row, Snapshot } from "./snapshot.ts";

/** A database to copy into. A SQLite file is then whole at each commit, with no write-ahead log to leave behind. */
export async function openTarget(location: string, clock: Clock, log: Log, version = migrations): Promise<Store> {
  const store = await openStore(location, clock, log, { version });
  if (store.dialect === "sqlite") await sql`pragma journal_mode = delete`.execute(store.db);
  return store;
}

/**
 * Fills a new database from a snapshot of the same version, table by table, so that no module can be forgotten. The
 * keys are left to the caller: the copy may keep them in another way.
 */
export async function copyTables(from: Snapshot, to: Store, tx: Tx, clock: Clock): Promise<void> {
  const tables = await tablesToCopy(to, tx, clock);
  const db = tx.db as unknown as Kysely<Record<string, Row>>;
  for (const table of tables) {
    const { numDeletedRows: seeded } = await db.deleteFrom(table).executeTakeFirstOrThrow();
    let copied = false;
    for await (const batch of from.rows(table)) {
      await db.insertInto(table).values(batch).execute();
      copied = true;
    }
    // No hub works without the rows that its migrations seed.
    if (seeded > 0 && !copied) throw new Failure("STATE_DAMAGED", `The hub's table ${table} has lost its rows.`);
  }
  if (to.dialect === "postgres") await advanceSerials(tx, tables);
}

/** Those of a new SQLite database, which holds the hub's tables and no others. A PostgreSQL target may hold others. */
async function tablesToCopy(to: Store, tx: Tx, clock: Clock): Promise<string[]> {
  const model = to.dialect === "sqlite" ? undefined : await openStore(":memory:", clock, silentLog);
  const query = sql<{ name: string }>`select name from sqlite_master where type = 'table' and name not like 'sqlite_%'`;
  const { rows } = await query.execute((model ?? tx).db).finally(() => model?.close());
  return rows.map((row) => row.name).filter((name) => name !== "migrations" && name !== "keyring");
}

/** PostgreSQL, unlike SQLite, does not count on from an id that it was handed. */
async function advanceSerials(tx: Tx, tables: readonly string[]): Promise<void> {
  const serials = await sql<{ table_name: string; column_name: string }>`
    select table_name, column_name from information_schema.columns
    where table_schema = current_schema() and table_name = any(${tables}) and column_default like 'nextval(%'`.execute(
    tx.db,
  );
  for (const { table_name: table, column_name: column } of serials.rows) {
    await sql`select setval(pg_get_serial_sequence(${table}, ${column}), max(${sql.ref(column)})) from ${sql.table(table)}`.execute(
      tx.db,
    );
  }
}
