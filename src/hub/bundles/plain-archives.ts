import { sql } from "kysely";
import { messageOf } from "../../core/failure.ts";
import type { Log } from "../../platform/log.ts";
import type { NodeTables } from "../stacks/tables.ts";
import { hasTable, type Migrations, required } from "../store/migrate.ts";
import { shrink, usedBytes } from "../store/room.ts";
import type { Store } from "../store/store.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { isKept, sealChunk } from "./archives.ts";

// tugd 0.1 stored bundles unencrypted. A migration has no key and is one transaction, so it only sets their table
// aside. That table exists until its chunks are encrypted and their traces are gone.

export const PLAIN_CHUNKS = "plain_chunks";
type PlainTables = { [PLAIN_CHUNKS]: Omit<NodeTables["bundle_chunks"], "seal"> };
type Place = { archive_id: string; seq: number };

const LOCK = "plain-chunks";

export const archiveMigrations: Migrations = {
  async "bundles-encrypted-1"(db, portable) {
    const hasServed = await (db as unknown as Db).selectFrom("keyring").select("id").executeTakeFirst();
    if (hasServed) await db.schema.alterTable("bundle_chunks").renameTo(PLAIN_CHUNKS).execute();
    else await db.schema.dropTable("bundle_chunks").execute();
    await db.schema
      .createTable("bundle_chunks")
      .addColumn("archive_id", "text", required)
      .addColumn("seq", "integer", required)
      .addColumn("written_at", "bigint", required)
      // Required, so that an older hub that still runs on this database can store nothing unencrypted.
      .addColumn("seal", portable.bytes, required)
      .addColumn("data", portable.bytes, required)
      .addPrimaryKeyConstraint("sealed_chunks_key", ["archive_id", "seq"])
      .execute();
  },
};

/** One chunk to a transaction: it needs little room or memory, and goes on after a crash. */
export async function sealPlainChunks(store: Store, key: Buffer): Promise<void> {
  let after: Place | undefined = { archive_id: "", seq: -1 };
  while (after) {
    const last: Place = after;
    after = await store.write(LOCK, async (tx) =>
      (await hasTable(tx.db, store.dialect, PLAIN_CHUNKS)) ? sealNext(tx, key, last) : undefined,
    );
  }
}

async function sealNext(tx: Tx, key: Buffer, after: Place): Promise<Place | undefined> {
  const db = tx.db.withTables<PlainTables>();
  const plain = await db
    .selectFrom(PLAIN_CHUNKS)
    .selectAll()
    .where((eb) => eb(eb.refTuple("archive_id", "seq"), ">", eb.tuple(after.archive_id, after.seq)))
    .orderBy("archive_id")
    .orderBy("seq")
    .limit(1)
    .executeTakeFirst();
  if (!plain) return undefined;
  const place = { archive_id: plain.archive_id, seq: plain.seq };
  const { numDeletedRows } = await db
    .deleteFrom(PLAIN_CHUNKS)
    .where((eb) => eb.and(place))
    .executeTakeFirstOrThrow();
  // In a damaged backup, a row may not be found by its own key.
  if (numDeletedRows === 0n) return undefined;
  if (await isKept(tx.db, plain.archive_id))
    await db.insertInto("bundle_chunks").values(sealChunk(key, plain)).execute();
  return place;
}

/** At a hub's start. */
export async function encryptOldBundles(store: Store, key: Buffer, log: Log): Promise<void> {
  const { db, dialect } = store;
  if (!(await hasTable(db, dialect, PLAIN_CHUNKS))) return;
  log.info("Encrypting the bundles that an earlier version stored.");
  if (dialect === "sqlite") await sql`pragma secure_delete = on`.execute(db);
  await sealPlainChunks(store, key);
  if (dialect === "sqlite" && !(await rewriteFile(store, log))) return;
  // PostgreSQL removes the table's files with it.
  await store.write(LOCK, (tx) => tx.db.schema.dropTable(PLAIN_CHUNKS).ifExists().execute(), { unbounded: true });
  await shrink(store);
}

/** A page that SQLite has reused can hold scraps of a bundle that was removed long ago. */
async function rewriteFile(store: Store, log: Log): Promise<boolean> {
  await shrink(store);
  await sql`pragma secure_delete = fast`.execute(store.db);
  // A temporary copy, which may be on this disk too, and the write-ahead log.
  const needBytes = 2 * (await usedBytes(store));
  try {
    if (store.room?.fits(needBytes) === false) throw new Error(`it needs ${Math.ceil(needBytes / 2 ** 20)} MiB free`);
    await sql`vacuum`.execute(store.db);
    return true;
  } catch (error) {
    const fact = "The bundles are encrypted, but the database was not rewritten to drop scraps of removed ones";
    log.warn(`${fact}: ${messageOf(error)}. The next start tries again.`);
    await shrink(store);
    return false;
  }
}
