import { type Generated, sql } from "kysely";
import { hashJson } from "../../core/canonical-json.ts";
import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import { EVENT_KINDS, type EventKind, type EventLevel } from "../../protocol/events.ts";
import { batches } from "./batches.ts";
import type { Migrations } from "./migrate.ts";
import { storable } from "./storable.ts";
import type { Db } from "./transaction.ts";

// Every event is a row, so that a follower misses none and each node has its own story. When many nodes tell the same
// at about the same time, their rows are a burst, which a listing shows as one line and pruning counts apart.

/** One line of the event log. Never holds a secret's value. */
export interface NewEvent {
  /** A token's or a person's name, `node:<id>`, or `hub`. */
  readonly actor: string;
  readonly kind: EventKind;
  readonly detail: string;
  /** Only where this one is worse than its kind. */
  readonly level?: Exclude<EventLevel, "info"> | undefined;
  readonly envId?: string | null;
  readonly stack?: string | null;
  readonly nodeId?: string | null;
  /** The change that a node answers, and the failure's code. Events that differ in either are not alike. */
  readonly generation?: number | null | undefined;
  readonly code?: string | null | undefined;
  /** How long ago it happened, if the node had to keep it for a hub that it could not reach. */
  readonly ageMs?: number | undefined;
}

export interface EventTables {
  events: {
    id: Generated<number>;
    /** When it was logged, which rises with `id`. It happened `late_ms` earlier. */
    at: number;
    late_ms: number;
    actor: string;
    kind: string;
    level: EventLevel;
    env_id: string | null;
    stack: string | null;
    node_id: string | null;
    detail: string;
    /** These two name its burst. They are null for what an operator did, and for what is about no one node. */
    likeness: string | null;
    burst_at: number | null;
    /** Its place in the burst, from 1. */
    nth: number;
  };
}

/** A burst of up to this many is listed event by event. The index `events_listed` has the number too. */
export const FEW_EVENTS = 5;

const MAX_DETAIL_CHARS = 2000;
/** Nodes may take this long to answer one change. */
const CHANGE_BURST_MS = 15 * 60_000;
const BURST_MS = 2 * 60_000;
/** A report that is younger was only on its way, and must not come before the publish that it answers. */
const LATE_AFTER_MS = 5000;
const MAX_LATE_MS = 365 * 86_400_000;

export const eventMigrations: Migrations = {
  async "events-2"(db) {
    for (const column of ["late_ms bigint not null default 0", "likeness text", "burst_at bigint"]) {
      await sql`alter table events add column ${sql.raw(column)}`.execute(db);
    }
    await sql`alter table events add column nth integer not null default 1`.execute(db);
    await sql`create index events_by_burst on events (likeness, burst_at, nth)`.execute(db);
    await sql`create index events_listed on events (id) where nth <= 5`.execute(db);
    await sql`alter table nodes add column offline_at bigint`.execute(db);
  },
};

/** The caller holds the log's lock until it commits. */
export async function appendEvents(db: Db, now: number, events: readonly NewEvent[]): Promise<void> {
  for (const batch of batches(events)) {
    const likenesses = batch.map(likenessOf);
    const latest = await latestRows(db, now, [...new Set(likenesses.filter((likeness) => likeness !== null))]);
    // The last writer may have begun later than this one, or on a hub whose clock is ahead.
    const at = Math.max(now, ...latest.map((row) => row.at).filter((time) => time <= now + CLOCK_SLACK_MS));
    const bursts = new Map(latest.map(({ likeness, burst_at, nth }) => [likeness, { burst_at, nth }]));
    const rows = batch.map((event, index) => {
      const likeness = likenesses[index] ?? null;
      const last = bursts.get(likeness);
      const ageMs = at - (last?.burst_at ?? Number.NaN);
      const joins = last && ageMs >= 0 && ageMs <= (event.generation ? CHANGE_BURST_MS : BURST_MS);
      const place = joins ? { ...last, nth: last.nth + 1 } : { burst_at: likeness === null ? null : at, nth: 1 };
      bursts.set(likeness, place);
      return { at, likeness, ...place, ...columnsOf(event) };
    });
    await db.insertInto("events").values(rows).execute();
  }
}

function likenessOf({ actor, kind, envId, stack, nodeId, generation, code }: NewEvent): string | null {
  if (!nodeId || (actor !== "hub" && !actor.startsWith("node:"))) return null;
  return hashJson([kind, envId, stack, generation, code].map((part) => part ?? null)).slice(0, 16);
}

/** The log's last row, and the last of each likeness. It is one statement, for every other writer waits meanwhile. */
function latestRows(db: Db, now: number, likenesses: readonly string[]) {
  const ids = db.selectFrom("events").select("id").limit(1);
  const lastOf = (likeness: string) =>
    ids
      .where("likeness", "=", likeness)
      .where("burst_at", "<=", now + CLOCK_SLACK_MS)
      .orderBy("burst_at", "desc")
      .orderBy("nth", "desc");
  return db
    .selectFrom("events")
    .select(["at", "likeness", "burst_at", "nth"])
    .where("id", "in", [ids.orderBy("id", "desc"), ...likenesses.map(lastOf)])
    .orderBy("id")
    .execute();
}

function columnsOf({ actor, kind, level, envId, stack, nodeId, detail, ageMs = 0 }: NewEvent) {
  return {
    late_ms: ageMs >= LATE_AFTER_MS ? Math.min(Math.round(ageMs), MAX_LATE_MS) : 0,
    actor,
    kind,
    level: level ?? EVENT_KINDS[kind],
    env_id: envId ?? null,
    stack: stack ?? null,
    node_id: nodeId ?? null,
    detail: storable(detail, MAX_DETAIL_CHARS),
  };
}
