import type { Report } from "../../placement/ledger.ts";
import type { Report as StackReport, StackStatus } from "../../protocol/tenancy.ts";
import { batches } from "../store/batches.ts";
import type { Db } from "../store/transaction.ts";

const ALIVE = new Set(["running", "paused", "restarting"]);

/** Where these stacks run by the nodes' own last words. Revoking a node does not stop its containers. */
export async function reportsOf(db: Db, envId: string, stacks: readonly string[]): Promise<Report[]> {
  const reports: Report[] = [];
  for (const batch of batches(stacks)) reports.push(...(await reportsWhere(db, envId, "stack", batch)));
  return reports;
}

export function reportsBy(db: Db, envId: string, node: string): Promise<Report[]> {
  return reportsWhere(db, envId, "node_id", [node]);
}

async function reportsWhere(db: Db, envId: string, column: "stack" | "node_id", names: string[]): Promise<Report[]> {
  const rows = await db
    .selectFrom("node_stacks")
    .select(["node_id", "stack", "running_sha", "status", "report"])
    .where("env_id", "=", envId)
    .where(column, "in", names)
    .execute();
  return rows
    .filter(({ running_sha, status, report }) =>
      runs(running_sha, JSON.parse(status ?? "null"), JSON.parse(report ?? "null")),
    )
    .map(({ node_id, stack }) => ({ service: stack, node: node_id }));
}

/** An agent restarts what it has applied, and an engine that cannot be asked proves nothing. */
function runs(sha: string | null, status: StackStatus | null, report: StackReport | null): boolean {
  const alive = status?.containers?.some(({ state }) => ALIVE.has(state));
  // A tick checks in before it works, so its report of a down is the newer word.
  if (sha === null) return alive === true && report?.result !== "down";
  return !status?.paused || alive !== false;
}
