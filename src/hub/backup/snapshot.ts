import { setImmediate as nextTurn } from "node:timers/promises";
import { DatabaseSync } from "@photostructure/sqlite";
import pg from "pg";
import { silentLog } from "../../platform/log.ts";
import { openFailure } from "../store/failures.ts";
import { ask, Connections, QUERY_TIMEOUT_MS } from "../store/postgres.ts";
import { isPostgresUrl } from "../store/store.ts";

export type Row = Record<string, unknown>;

/** A database as it was at one instant. It has a connection of its own, and keeps no writer waiting. */
export interface Snapshot {
  /** In batches that are small enough to hold, even of bundles. */
  rows(table: string): AsyncIterable<Row[]>;
  /** The table is empty, or is not there. */
  lacksRows(table: string): Promise<boolean>;
  close(): Promise<void>;
}

const BUSY_TIMEOUT_MS = 5000;

function batchSize(table: string): number {
  return table === "bundle_chunks" ? 8 : 500;
}

export function openSnapshot(location: string): Promise<Snapshot> {
  const file = isPostgresUrl(location) ? undefined : location;
  return (file ? sqliteSnapshot(file) : postgresSnapshot(location)).catch((error: unknown) => {
    throw openFailure(error, file);
  });
}

async function sqliteSnapshot(file: string): Promise<Snapshot> {
  const database = new DatabaseSync(file, { readOnly: true, timeout: BUSY_TIMEOUT_MS });
  database.exec("begin");
  return {
    async *rows(table) {
      // In pages: this driver's `iterate` lets its statement be collected while it is in use.
      const page = database.prepare(
        `select rowid as copied_rowid, * from ${pg.escapeIdentifier(table)} where rowid > ? order by rowid limit ?`,
      );
      for (let after = Number.MIN_SAFE_INTEGER; ; ) {
        const rows = page.all(after, batchSize(table));
        if (rows.length === 0) return;
        after = rows.at(-1).copied_rowid;
        yield rows.map(({ copied_rowid: _, ...row }) => row);
        // SQLite's calls never yield, and the hub goes on serving meanwhile.
        await nextTurn();
      }
    },
    lacksRows: async (table) =>
      !database.prepare("select 1 from sqlite_master where name = ?").get(table) ||
      !database.prepare(`select 1 from ${pg.escapeIdentifier(table)}`).get(),
    async close() {
      // The driver really closes only when its statements are collected, and a reader holds up checkpoints.
      database.exec("rollback");
      database.close();
    },
  };
}

async function postgresSnapshot(url: string): Promise<Snapshot> {
  const connections = await Connections.to(url, 1, silentLog);
  const client = await connections.take();
  const query = (text: string): Promise<pg.QueryResult> => ask(client, text, [], QUERY_TIMEOUT_MS);
  await query("begin isolation level repeatable read read only");
  return {
    async *rows(table) {
      await query(`declare copied no scroll cursor for select * from ${pg.escapeIdentifier(table)}`);
      for (;;) {
        const { rows } = await query(`fetch ${batchSize(table)} from copied`);
        if (rows.length === 0) break;
        yield rows;
      }
      await query("close copied");
    },
    lacksRows: async (table) =>
      (await query(`select 1 where to_regclass(${pg.escapeLiteral(table)}) is not null`)).rowCount === 0 ||
      (await query(`select 1 from ${pg.escapeIdentifier(table)} limit 1`)).rowCount === 0,
    close() {
      client.release(true);
      return connections.end();
    },
  };
}

export async function allRows(snapshot: Snapshot, table: string): Promise<Row[]> {
  const rows: Row[] = [];
  for await (const batch of snapshot.rows(table)) rows.push(...batch);
  return rows;
}
