import { setImmediate as nextTurn } from "node:timers/promises";
import { type SqlBool, sql } from "kysely";
import { EVENT_LEVELS } from "../../protocol/events.ts";
import type { EventsQuery, EventView } from "../../protocol/fleet.ts";
import { type OperatorCaller, seenRows } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import { FEW_EVENTS } from "../store/event-log.ts";
import type { Db } from "../store/transaction.ts";

/** Few enough that removing them needs next to no room. */
const ROWS_PER_DELETE = 200;

const isEarly = sql<SqlBool>`events.nth <= ${sql.lit(FEW_EVENTS)}`;
const isOfNode = sql<SqlBool>`(events.likeness is not null or events.actor like 'node:%')`;
const burstSize = sql<number>`coalesce((select max(alike.nth) from events as alike
  where alike.likeness = events.likeness and alike.burst_at = events.burst_at), 1)`;

/**
 * With `after`, every event that was logged since, in that order. Without it, the latest, in the order in which they
 * happened. A limited token sees only the events of its own environments and stacks.
 */
export async function readEvents(
  db: Db,
  caller: Pick<OperatorCaller, "envs" | "stacks" | "session">,
  query: EventsQuery,
): Promise<{ events: EventView[]; cursor: number }> {
  const { after, level } = query;
  const folds = after === undefined && !query.all && !query.node && !query.actor?.startsWith("node:");
  let select = db
    .selectFrom("events")
    .selectAll()
    .select((folds ? burstSize : sql.lit(1)).as("size"))
    .where((eb) => eb.and({ env_id: query.env, stack: query.stack, node_id: query.node, actor: query.actor }))
    .limit(query.limit);
  if (query.before !== undefined) select = select.where("id", "<", query.before);
  if (level) select = select.where("level", "in", EVENT_LEVELS.slice(0, EVENT_LEVELS.indexOf(level) + 1));
  if (query.kinds) select = select.where(sql.ref("kind"), "in", query.kinds.split(","));
  if (query.operators) select = select.where("actor", "not like", "node:%").where("actor", "!=", "hub");
  select = select.where(seenRows(caller.session?.rights ?? [caller]));
  if (folds) select = select.where(isEarly).where((eb) => eb("nth", "=", 1).or(burstSize, "<=", FEW_EVENTS));

  const newest = async (): Promise<number> =>
    (await db.selectFrom("events").select("id").orderBy("id", "desc").limit(1).executeTakeFirst())?.id ?? 0;
  const cursor = after ?? (await newest());
  select = after === undefined ? select.where("id", "<=", cursor) : select.where("id", ">", cursor);
  const rows = await select.orderBy("id", after === undefined ? "desc" : "asc").execute();
  const events = rows.map(({ at, late_ms, likeness: _, burst_at: __, nth, size, ...rest }) => ({
    ...rest,
    at: at - late_ms,
    count: size > FEW_EVENTS ? size : 1,
    folded: nth > FEW_EVENTS,
  }));
  if (after !== undefined) return { events, cursor: events.at(-1)?.id ?? cursor };
  return { events: events.sort((a, b) => a.at - b.at || a.id - b.id), cursor };
}

/**
 * The limit holds three times over: for what operators and the hub did, for what is about one node, and for the bulk
 * of bursts. So neither a large fleet nor a captured node erases who did what, and a publish erases no node's trouble.
 */
export async function pruneEvents(hub: Hub): Promise<void> {
  const isOther = sql<SqlBool>`not ${isOfNode}`;
  const shares = [
    { counted: isOther, removed: isOther },
    { counted: sql<SqlBool>`${isOfNode} and ${isEarly}`, removed: isOfNode },
    // A burst's last row has its size, and goes with its first.
    { counted: sql<SqlBool>`not ${isEarly}`, removed: sql<SqlBool>`not ${isEarly} and events.nth < ${burstSize}` },
  ];
  const ids = hub.db.selectFrom("events").select("id");
  for (const { counted, removed } of shares) {
    const tooOld = ids.where(counted).orderBy("id", "desc").limit(1).offset(hub.settings.limits.events);
    const last = await tooOld.executeTakeFirst();
    for (let from = 0; last; ) {
      const next = ids.where(removed).where("id", ">", from).where("id", "<=", last.id);
      const batch = (await next.orderBy("id").limit(ROWS_PER_DELETE).execute()).map((row) => row.id);
      if (batch.length === 0) break;
      await hub.write([], (tx) => tx.db.deleteFrom("events").where("id", "in", batch).execute());
      from = Math.max(...batch);
      await nextTurn();
    }
  }
}
