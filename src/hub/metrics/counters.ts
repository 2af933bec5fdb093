import type { Report } from "../../protocol/checkin.ts";
import { type Hub, perHub } from "../hub.ts";
import { batches } from "../store/batches.ts";
import type { MetricsTables } from "./tables.ts";

type Row = MetricsTables["counters"];

export const DURATION_BOUNDS_S = [1, 5, 15, 30, 60, 120, 300, 900, 3600];
const MAX_DURATION_MS = 86_400_000;

/** Not yet written: a whole fleet would otherwise queue for one row. A crash loses a few seconds of these. */
const unwrittenOf = perHub(() => new Map<string, Row>());

/** What a report that brings news adds to its stack's counters. */
function incrementsOf({ result, work, sha, running_sha, duration_ms }: Report): Record<string, number> {
  if (work === "heal") return { heals: 1 };
  const refused = result === "failed" && sha !== null && sha !== running_sha;
  if (result === "down" || work === "down" || (!work && !refused)) return {};
  const outcome = { [result]: 1, ...(work === "rollback" && { rollbacks: 1 }) };
  if (!work || typeof duration_ms !== "number") return outcome;
  const ms = Math.round(Math.min(Math.max(0, duration_ms), MAX_DURATION_MS));
  const within = DURATION_BOUNDS_S.filter((bound) => ms <= bound * 1000).map((bound) => [`within_${bound}`, 1]);
  return { ...outcome, timed: 1, duration_ms: ms, ...Object.fromEntries(within) };
}

export function countReport(hub: Hub, env_id: string, report: Report): void {
  for (const [name, value] of Object.entries(incrementsOf(report))) {
    add(unwrittenOf(hub), { env_id, stack: report.stack, name, value });
  }
}

function add(rows: Map<string, Row>, row: Row): void {
  const key = `${row.env_id}/${row.stack}/${row.name}`;
  rows.set(key, { ...row, value: row.value + (rows.get(key)?.value ?? 0) });
}

export async function flushCounters(hub: Hub): Promise<void> {
  const unwritten = unwrittenOf(hub);
  const rows = [...unwritten.values()];
  if (rows.length === 0) return;
  unwritten.clear();
  try {
    await hub.write("counters", async ({ db }) => {
      const stacks = await db.selectFrom("stacks").select(["env_id", "stack"]).execute();
      const published = new Set(stacks.map(({ env_id, stack }) => `${env_id}/${stack}`));
      // Nodes can name any stack, and must not be able to add series without end.
      for (const batch of batches(rows.filter(({ env_id, stack }) => published.has(`${env_id}/${stack}`)))) {
        await db
          .insertInto("counters")
          .values(batch)
          .onConflict((conflict) =>
            conflict
              .columns(["env_id", "stack", "name"])
              .doUpdateSet((eb) => ({ value: eb("counters.value", "+", eb.ref("excluded.value")) })),
          )
          .execute();
      }
    });
  } catch (error) {
    for (const row of rows) add(unwritten, row);
    throw error;
  }
}
