import { randomBytes } from "node:crypto";
import { appendFileSync, statfsSync, statSync, truncateSync } from "node:fs";
import { dirname } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { sql } from "kysely";
import { attempt } from "../../core/attempt.ts";
import { mayBeDiskFull } from "./failures.ts";
import type { Store } from "./store.ts";
import type { Db } from "./transaction.ts";

export const RESERVE_FILE = "hub.reserve";
/** The reserve is freed piece by piece, so that whatever else is filling the disk cannot take it all. */
const PIECES = 16;
const SHARE_OF_DISK = 1 / 8;
const PAGE_BYTES = 4096;
const USUAL_CHECKPOINT_PAGES = 1000;

/** The room on a SQLite hub's disk. A file beside the database holds a reserve for the writes that must not fail. */
export class Room {
  readonly reserveBytes: number;
  readonly #pieceBytes: number;
  #borrowers = 0;

  constructor(
    private readonly db: Db,
    private readonly file: string,
    wantedBytes: number,
  ) {
    const { blocks, bsize } = statfsSync(dirname(file));
    // Some file systems state no size.
    const bytes = Math.min(wantedBytes, blocks * bsize * SHARE_OF_DISK || wantedBytes);
    this.#pieceBytes = Math.ceil(bytes / PIECES / PAGE_BYTES) * PAGE_BYTES;
    this.reserveBytes = this.#pieceBytes * PIECES;
  }

  /** How many pages may pass through the write-ahead log at once, such that the reserve can always take them in. */
  get stepPages(): number {
    return Math.min(USUAL_CHECKPOINT_PAGES, this.reserveBytes / 4 / PAGE_BYTES);
  }

  freeBytes(): number {
    const { bavail, blocks, bsize } = statfsSync(dirname(this.file));
    return blocks === 0 ? Number.POSITIVE_INFINITY : bavail * bsize;
  }

  /** Whether only urgent writes, which may use the reserve, are still allowed. */
  isFull(): boolean {
    return !this.#refill() || this.freeBytes() < this.#pieceBytes / 4;
  }

  /** Whether this much can be stored, and still leave room for the log and for what nodes report. */
  fits(bytes: number): boolean {
    return this.#refill() && this.freeBytes() >= bytes + this.reserveBytes / 2;
  }

  hasSpareReserve(): boolean {
    return this.#heldBytes() > this.reserveBytes / 2;
  }

  /** Runs `write` again with more room for as long as it fails for lack of it, and there is a reserve. */
  async atAnyCost<T>(write: () => Promise<T>): Promise<T> {
    try {
      return await write();
    } catch (error) {
      if (!mayBeDiskFull(error)) throw error;
    }
    this.#borrowers++;
    try {
      for (;;) {
        await emptyLog(this.db).catch(() => undefined);
        try {
          return await write();
        } catch (error) {
          if (!mayBeDiskFull(error) || !this.#lend()) throw error;
        }
      }
    } finally {
      // At once, or whatever is filling the disk gets a little of the reserve with each write.
      await emptyLog(this.db).catch(() => undefined);
      this.#borrowers--;
      this.#refill();
    }
  }

  #heldBytes(): number {
    return statSync(this.file, { throwIfNoEntry: false })?.size ?? 0;
  }

  #lend(): boolean {
    const held = this.#heldBytes();
    if (held > 0) truncateSync(this.file, Math.max(0, held - this.#pieceBytes));
    return held > 0;
  }

  /** Takes back what it can, and tells whether the reserve is whole. */
  #refill(): boolean {
    const missing = this.reserveBytes - this.#heldBytes();
    if (missing < 0) truncateSync(this.file, this.reserveBytes);
    if (missing <= 0 || this.#borrowers > 0) return missing <= 0;
    const bytes = Math.min(missing, this.freeBytes());
    // Random, for a file system that compresses would store zeros in no room at all.
    attempt(() => {
      for (let left = bytes; left > 0; left -= this.#pieceBytes)
        appendFileSync(this.file, randomBytes(Math.min(left, this.#pieceBytes)), { mode: 0o600 });
    });
    return this.#heldBytes() >= this.reserveBytes;
  }
}

/** Moves SQLite's write-ahead log into the database, and cuts it to nothing. False while a reader still needs it. */
export async function emptyLog(db: Db): Promise<boolean> {
  const { rows } = await sql<{ busy: number }>`pragma wal_checkpoint(truncate)`.execute(db);
  return rows[0]?.busy === 0;
}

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
