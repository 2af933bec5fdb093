import { setImmediate as nextTurn } from "node:timers/promises";
import { formatAge } from "../../core/duration.ts";
import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import { type Hub, perHub } from "../hub.ts";
import type { NodeRow, NodeTables } from "../stacks/tables.ts";
import { batches } from "../store/batches.ts";
import { topics } from "../store/bus.ts";
import { unrecordedBecause, writeGrouped } from "../store/group-commit.ts";
import type { Db } from "../store/transaction.ts";
import { noteSilence } from "./usage.ts";

type Seen = NodeTables["presence"];

const PRESENCE_FLUSH_MS = 5000;
/** What `offline_after_s` already allows for. */
const USUAL_INTERVAL_S = 30;
/** With a longer gap between two looks for silent nodes, the hub itself was away. */
const AWAY_AFTER_MS = 60_000;
/** Held by whoever logs that a node is offline or back. */
const PRESENCE_LOCK = "presence";

/** Not yet written. A crash loses a few seconds of these, and nothing else. */
const unwrittenOf = perHub(() => new Map<string, Seen>());

export function noteSeen(hub: Hub, nodeId: string, freeBytes: number | null | undefined): void {
  const free_bytes =
    typeof freeBytes === "number" && Number.isSafeInteger(Math.floor(freeBytes)) ? Math.floor(freeBytes) : null;
  unwrittenOf(hub).set(nodeId, { node_id: nodeId, seen_at: hub.clock.now(), free_bytes });
}

/** When the node last checked in, given what the `presence` table says. */
export function seenAt(hub: Hub, nodeId: string, stored: number | null): number | null {
  return unwrittenOf(hub).get(nodeId)?.seen_at ?? stored;
}

/** A timer node that has named a slow pace among its `host` facts may be silent for that much longer. */
export function isOnline(hub: Hub, seenAtMs: number | null, host: NodeRow["host"]): boolean {
  if (seenAtMs === null || seenAtMs > hub.clock.now() + CLOCK_SLACK_MS) return false;
  const overdueS = (hub.clock.now() - seenAtMs) / 1000 - hub.settings.limits.offline_after_s;
  return overdueS < 0 || overdueS < intervalS(host) - USUAL_INTERVAL_S;
}

export function intervalS(host: NodeRow["host"]): number {
  return JSON.parse(host ?? "{}").interval_s ?? USUAL_INTERVAL_S;
}

export async function flushPresence(hub: Hub): Promise<void> {
  const unwritten = unwrittenOf(hub);
  // Sorted, so that two hubs take their row locks in the same order.
  for (const nodeIds of batches([...unwritten.keys()].sort())) {
    const batch = nodeIds.flatMap((nodeId) => unwritten.get(nodeId) ?? []);
    if (batch.length === 0) continue;
    await hub.db
      .insertInto("presence")
      .values(batch)
      .onConflict((conflict) =>
        conflict
          .column("node_id")
          .doUpdateSet((eb) => ({ seen_at: eb.ref("excluded.seen_at"), free_bytes: eb.ref("excluded.free_bytes") })),
      )
      .execute();
    for (const seen of batch) if (unwritten.get(seen.node_id) === seen) unwritten.delete(seen.node_id);
    await nextTurn();
  }
}

/** Since when this hub could have heard a node, as far as it knows. */
const listeningOf = perHub((hub) => ({ sinceMs: hub.clock.now(), lookedMs: hub.clock.now() }));

export function watchPresence(hub: Hub): void {
  listeningOf(hub);
  hub.every("Recording check-in times", { pauseMs: PRESENCE_FLUSH_MS }, async () => {
    await flushPresence(hub);
    await noteOffline(hub);
  });
}

/** Logs each node that has fallen silent, once. Time in which the hub could not have heard it does not count. */
export async function noteOffline(hub: Hub): Promise<void> {
  const listening = listeningOf(hub);
  const now = hub.clock.now();
  const gapMs = now - listening.lookedMs;
  if (gapMs < 0 || gapMs > AWAY_AFTER_MS || unrecordedBecause(hub)) listening.sinceMs = now;
  const silent = await silentNodes(hub, hub.db, listening.sinceMs);
  listening.lookedMs = now;
  if (silent.length === 0) return;
  await hub.write(PRESENCE_LOCK, async (tx) => {
    // Another hub may have been first.
    for (const batch of batches(await silentNodes(hub, tx.db, listening.sinceMs))) {
      const nodeIds = batch.map((node) => node.node_id);
      await tx.db.updateTable("nodes").set({ offline_at: tx.now }).where("node_id", "in", nodeIds).execute();
      for (const { node_id: nodeId, env_id: envId, seen_at } of batch) {
        const detail = `Has not checked in for ${formatAge(tx.now - seen_at)}.`;
        tx.event({ actor: "hub", kind: "node.offline", envId, nodeId, detail });
      }
      tx.wake(topics.fleet);
    }
  });
}

async function silentNodes(hub: Hub, db: Db, listeningSinceMs: number) {
  const beforeMs = hub.clock.now() - hub.settings.limits.offline_after_s * 1000;
  if (listeningSinceMs > beforeMs) return [];
  const rows = await db
    .selectFrom("presence as p")
    .innerJoin("nodes as n", "n.node_id", "p.node_id")
    .select(["n.node_id", "n.env_id", "n.host", "p.seen_at"])
    .where("p.seen_at", "<=", beforeMs)
    .where("n.offline_at", "is", null)
    .where("n.revoked_at", "is", null)
    .orderBy("n.node_id")
    .execute();
  return rows.filter(
    ({ node_id, seen_at, host }) =>
      !isOnline(hub, Math.max(seenAt(hub, node_id, seen_at) ?? 0, listeningSinceMs), host),
  );
}

/** For the check-in of a node that was logged as offline. */
export function noteBack(hub: Hub, node: NodeRow): Promise<void> {
  const { node_id, env_id } = node;
  return writeGrouped(hub, PRESENCE_LOCK, async (tx) => {
    const back = await tx.db
      .updateTable("nodes")
      .set({ offline_at: null })
      .where("node_id", "=", node_id)
      .where("offline_at", "is not", null)
      .returning("node_id")
      .executeTakeFirst();
    if (!back) return;
    await noteSilence(tx, node);
    // At once, or another hub would still find it silent.
    await tx.db.updateTable("presence").set({ seen_at: tx.now }).where("node_id", "=", node_id).execute();
    tx.event({
      actor: `node:${node_id}`,
      kind: "node.online",
      envId: env_id,
      nodeId: node_id,
      detail: "Checked in again.",
    });
    tx.wake(topics.fleet);
  });
}
