import { setImmediate as nextTurn } from "node:timers/promises";
import { sql } from "kysely";
import { emptyLog } from "./room.ts";
import type { Store } from "./store.ts";

const USUAL_STEP_PAGES = 1000;

async function pragmaOf({ db }: Store, name: "freelist_count" | "page_count" | "page_size"): Promise<number> {
  const { rows } = await sql<Record<string, number>>`pragma ${sql.raw(name)}`.execute(db);
  return rows[0]?.[name] ?? 0;
}

/** The size of a SQLite database without its unused pages. */
export async function usedBytes(store: Store): Promise<number> {
  const pages = (await pragmaOf(store, "page_count")) - (await pragmaOf(store, "freelist_count"));
  return pages * (await pragmaOf(store, "page_size"));
}

/** Gives a SQLite file's unused pages back to the disk, and its log. In steps, for each passes through that log. */
export async function shrink(store: Store): Promise<void> {
  if (store.dialect !== "sqlite") return;
  const { db, room } = store;
  const stepPages = room?.stepPages ?? USUAL_STEP_PAGES;
  const surely = <T>(work: () => Promise<T>): Promise<T> => room?.atAnyCost(work) ?? work();
  for (let left = await pragmaOf(store, "freelist_count"); left > 0; left -= stepPages) {
    await surely(() => sql`pragma incremental_vacuum(${sql.lit(stepPages)})`.execute(db));
    // While a backup is reading, every further step would only lengthen the log.
    if (!(await surely(() => emptyLog(db)))) return;
    await nextTurn();
  }
  await surely(() => emptyLog(db));
}
