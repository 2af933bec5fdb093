// A node's load, memory and disk over the last day, in one row. A node tells a figure anew only when it has moved, and
// that check-in is stored anyway. So the row holds only changes, and a steady node costs no write.
import type { Usage } from "../../protocol/checkin.ts";
import type { UsageDay } from "../../protocol/overview.ts";
import type { NodeRow } from "../stacks/tables.ts";
import type { Db, Tx } from "../store/transaction.ts";

export const DAY_MS = 86_400_000;
const MINUTE_MS = 60_000;
/** As often as an agent tells of a swing. */
const SLOT_MINUTES = 5;
const MAX_PERCENT = 999;

type Percent = number | null;
/** With only its minute, it is the start of a silence. */
export type Point = readonly [minute: number, cpu?: Percent, memory?: Percent, disk?: Percent];

function pointOf(atMs: number, usage: Usage | null | undefined): Point {
  const minute = Math.floor(atMs / MINUTE_MS);
  if (!usage) return [minute];
  const { load, cpus, memory_percent, disk_percent } = usage;
  const whole = (value: number | undefined): Percent =>
    value === undefined ? null : Math.min(MAX_PERCENT, Math.round(value));
  return [
    minute,
    whole(load !== undefined && cpus ? (load / cpus) * 100 : undefined),
    whole(memory_percent),
    whole(disk_percent),
  ];
}

/** Keeps a day, with the point that held when that began, and in each slot one set of figures and one silence. */
export function withPoint(points: readonly Point[], point: Point): Point[] {
  const [minute] = point;
  const slotOf = ([at]: Point): number => Math.floor(at / SLOT_MINUTES);
  // What lies ahead was written by a clock that has been set back since.
  const kept = points.filter(
    (one) => one[0] <= minute && !(slotOf(one) === slotOf(point) && one.length === point.length),
  );
  const first = kept.findLastIndex(([at]) => at <= minute - DAY_MS / MINUTE_MS);
  return [...kept.slice(Math.max(0, first)), point];
}

function usageIn(host: NodeRow["host"]): Usage | undefined {
  return JSON.parse(host ?? "{}").usage ?? undefined;
}

async function readPoints(db: Db, nodeId: string): Promise<Point[]> {
  const row = await db.selectFrom("node_usage").select("points").where("node_id", "=", nodeId).executeTakeFirst();
  return JSON.parse(row?.points ?? "[]");
}

async function addPoints(tx: Tx, node_id: string, ...added: Point[]): Promise<void> {
  const points = JSON.stringify(added.reduce(withPoint, await readPoints(tx.db, node_id)));
  await tx.db
    .insertInto("node_usage")
    .values({ node_id, points })
    .onConflict((conflict) => conflict.column("node_id").doUpdateSet({ points }))
    .execute();
}

/** In the transaction of a check-in that says something new. */
export async function noteUsage(tx: Tx, node: NodeRow, usage: Usage | null | undefined): Promise<void> {
  const point = pointOf(tx.now, usage);
  if (String(point) !== String(pointOf(tx.now, usageIn(node.host)))) await addPoints(tx, node.node_id, point);
}

/** For a node that is back, before its `presence` says so. */
export async function noteSilence(tx: Tx, { node_id, host }: NodeRow): Promise<void> {
  const usage = usageIn(host);
  const seen =
    usage && (await tx.db.selectFrom("presence").select("seen_at").where("node_id", "=", node_id).executeTakeFirst());
  if (seen) await addPoints(tx, node_id, pointOf(seen.seen_at, null), pointOf(tx.now, usage));
}

/** `silentSinceMs` is for a node that is not heard now. */
export async function readUsage(
  db: Db,
  nodeId: string,
  nowMs: number,
  silentSinceMs: number | null,
): Promise<UsageDay["points"]> {
  const stored = await readPoints(db, nodeId);
  const all = silentSinceMs === null ? stored : withPoint(stored, pointOf(silentSinceMs, null));
  const fromMs = nowMs - DAY_MS;
  const first = all.findLastIndex(([minute]) => minute * MINUTE_MS <= fromMs);
  return all.slice(Math.max(0, first)).map(([minute, cpu = null, memory = null, disk = null]) => ({
    at: Math.max(fromMs, minute * MINUTE_MS),
    cpu,
    memory,
    disk,
  }));
}
