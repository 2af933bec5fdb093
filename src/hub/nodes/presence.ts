import { setImmediate as nextTurn } from "node:timers/promises";
import { type Hub, perHub } from "../hub.ts";
import type { NodeRow, TenancyTables } from "../stacks/tables.ts";
import { batches } from "../store/batches.ts";

type Sighting = TenancyTables["presence"];

export const PRESENCE_FLUSH_MS = 5000;
/** Hubs may differ by this much. A time further ahead was written by a clock that has since been set back. */
export const CLOCK_SLACK_MS = 60_000;
/** What `offline_after_s` already allows for. */
const USUAL_INTERVAL_S = 30;

/** Not yet written. A crash loses a few seconds of these, and nothing else. */
const unwrittenOf = perHub(() => new Map<string, Sighting>());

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
    for (const sighting of batch) if (unwritten.get(sighting.node_id) === sighting) unwritten.delete(sighting.node_id);
    await nextTurn();
  }
}
