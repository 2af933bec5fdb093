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
    private readonly dialect: DialectName,
  ) {}

  /** Waits for every other transaction that holds one of these keys, and holds them to the end. */
  async lock(...keys: readonly string[]): Promise<void> {
    // SQLite has one writer at a time, so a transaction there holds every key.
    if (this.dialect === "sqlite") return;
    for (const key of keys.toSorted()) {
      await sql`select pg_advisory_xact_lock(hashtextextended(${key}, 0))`.execute(this.db);
    }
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
