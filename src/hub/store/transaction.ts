import { type Kysely, sql } from "kysely";
import { EVENT_KINDS, type EventKind, type EventLevel } from "../../protocol/events.ts";
import { batches } from "./batches.ts";
import { topics } from "./bus.ts";
import type { Tables } from "./schema.ts";
import { storable } from "./storable.ts";

export type Db = Kysely<Tables>;
export type DialectName = "sqlite" | "postgres";

/** One line of the event log. Never holds a secret's value. */
export interface NewEvent {
  /** A token's name, `node:<id>`, or `hub`. */
  readonly actor: string;
  readonly kind: EventKind;
  readonly detail: string;
  /** Only where this one is worse than its kind. */
  readonly level?: Exclude<EventLevel, "info"> | undefined;
  readonly envId?: string | null;
  readonly stack?: string | null;
  readonly nodeId?: string | null;
  /** The change that a node answers, and the failure's code. Nodes' events that agree in both are listed as one. */
  readonly generation?: number | null | undefined;
  readonly code?: string | null | undefined;
  /** How long ago it happened, if the node had to keep it for a hub that it could not reach. */
  readonly ageMs?: number | undefined;
}

const MAX_DETAIL_CHARS = 2000;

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
    if (this.#events.length > 0) await this.lock("events");
    for (const batch of batches(this.#events)) {
      const rows = batch.map((event) => ({
        at: this.now,
        actor: event.actor,
        kind: event.kind,
        level: event.level ?? EVENT_KINDS[event.kind],
        env_id: event.envId ?? null,
        stack: event.stack ?? null,
        node_id: event.nodeId ?? null,
        detail: storable(event.detail, MAX_DETAIL_CHARS),
      }));
      await this.db.insertInto("events").values(rows).execute();
    }
  }
}
