import { type Kysely, sql } from "kysely";
import { topics } from "./bus.ts";
import { appendEvents, type NewEvent } from "./event-log.ts";
import type { Tables } from "./schema.ts";

export type { NewEvent };

export type Db = Kysely<Tables>;
export type DialectName = "sqlite" | "postgres";

/** A write in progress. Its events and wake-ups happen only if it commits. Do no network I/O inside one. */
export class Tx {
  readonly woken = new Set<string>();
  readonly #events: NewEvent[] = [];

  constructor(
    readonly db: Db,
    readonly now: number,
    readonly dialect: DialectName,
  ) {}

  /** Waits for every other transaction that holds one of these keys, and holds them to the end. */
  async lock(...keys: readonly string[]): Promise<void> {
    // SQLite has one writer at a time, so a transaction there holds every key.
    if (this.dialect === "sqlite") return;
    for (const key of keys.toSorted()) {
      await sql`select pg_advisory_xact_lock(hashtextextended(${key}, 0))`.execute(this.db);
    }
  }

  /** Takes those of the keys that are free, without waiting, and gives the others. */
  async lockFree(keys: readonly string[]): Promise<Set<string>> {
    if (this.dialect === "sqlite") return new Set();
    const { rows } = await sql<{ key: string }>`select key from unnest(${keys}::text[]) as key
      where not pg_try_advisory_xact_lock(hashtextextended(key, 0))`.execute(this.db);
    return new Set(rows.map(({ key }) => key));
  }

  event(event: NewEvent): void {
    this.#events.push(event);
    this.wake(topics.events);
  }

  /** Signals `topic` on every hub. */
  wake(topic: string): void {
    this.woken.add(topic);
  }

  /** Events are numbered last and under a lock, so that they commit in order and a follower misses none. */
  async writeEvents(): Promise<void> {
    if (this.#events.length === 0) return;
    await this.lock("events");
    await appendEvents(this.db, this.now, this.#events);
  }
}
