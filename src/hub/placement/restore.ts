import { moveOf } from "../../placement/ledger.ts";
import { isExcluded, ownersOf } from "../../placement/ownership.ts";
import type { Hub } from "../hub.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { unassign } from "../tenancy/assign.ts";
import { readLedger, updateLedger } from "./ledgers.ts";
import { reportsOf } from "./reports.ts";

async function plannedEnvs(db: Db): Promise<string[]> {
  return (await db.selectFrom("placement_ledgers").select("env_id").execute()).map(({ env_id }) => env_id);
}

/** Where the plans in a backup are behind what has happened since. */
export async function reviewRestore({ db }: Hub): Promise<string[]> {
  const findings: string[] = [];
  for (const envId of await plannedEnvs(db)) {
    const ledger = await readLedger(db, envId);
    const { plan } = ledger;
    const stacks = Object.keys(plan.deployments);
    const intruders = (await reportsOf(db, envId, stacks)).filter(({ service, node }) =>
      isExcluded(plan, service, node),
    );
    findings.push(
      ...intruders.map(
        ({ service, node }) =>
          `The plan of ${envId} gives ${service} to ${ownersOf(plan, service)?.join(", ")}, but ${node} reports running it and would take it down. To keep it there, stop that node's agent, keep its endpoint up, and apply a corrected plan after accepting.`,
      ),
      ...stacks.flatMap((stack) =>
        moveOf(ledger, stack) ? `The move of ${stack} in ${envId} will be cancelled.` : [],
      ),
    );
  }
  return findings;
}

/** Reservations and fences stay, for no restore proves that their work has ended. */
export async function acceptRestore(tx: Tx, jump: number): Promise<void> {
  for (const envId of await plannedEnvs(tx.db)) {
    await updateLedger(tx, envId, async (ledger) => {
      for (const { service, to, phase } of ledger.moves)
        if (phase !== "failed") await unassign(tx, envId, service, [to]);
      return { ...ledger, plan: { ...ledger.plan, revision: ledger.plan.revision + jump }, moves: [] };
    });
  }
}
