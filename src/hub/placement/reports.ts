import type { Report } from "../../placement/ledger.ts";
import type { Report as StackReport, StackStatus } from "../../protocol/tenancy.ts";
import { batches } from "../store/batches.ts";
import type { Db } from "../store/transaction.ts";

const ALIVE = new Set(["running", "paused", "restarting"]);

/** Where these stacks run by the nodes' own last words. Revoking a node does not stop its containers. */
export async function reportsOf(db: Db, envId: string, stacks: readonly string[]): Promise<Report[]> {
  const reports: Report[] = [];
  for (const batch of batches(stacks)) {
    const rows = await db
      .selectFrom("node_stacks")
      .select(["node_id", "stack", "running_sha", "status", "report"])
      .where("env_id", "=", envId)
      .where("stack", "in", batch)
      .execute();
    for (const { node_id, stack, running_sha, status, report } of rows) {
      if (runs(running_sha, JSON.parse(status ?? "null"), JSON.parse(report ?? "null")))
        reports.push({ service: stack, node: node_id });
    }
  }
  return reports;
}

/** An agent restarts what it has applied, and an engine that cannot be asked proves nothing. */
function runs(sha: string | null, status: StackStatus | null, report: StackReport | null): boolean {
  const alive = status?.containers?.some(({ state }) => ALIVE.has(state));
  // A tick checks in before it works, so its report of a down is the newer word.
  if (sha === null) return alive === true && report?.result !== "down";
  return !status?.paused || alive !== false;
}
