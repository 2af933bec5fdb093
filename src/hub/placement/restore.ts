import { isExcluded, isRegistered, ownersOf } from "../../protocol/placement/ownership.ts";
import type { Hub } from "../hub.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { reportsOf } from "./reports.ts";
import { type Fence, moveOf, type PlacementState } from "./rules/state.ts";
import { readPlacement, updatePlacement } from "./stored-state.ts";

async function plannedEnvs(db: Db): Promise<string[]> {
  return (await db.selectFrom("placement_ledgers").select("env_id").execute()).map(({ env_id }) => env_id);
}

/** A node that was fenced in the backup may have come back since, and taken a stack over. */
function staleFences({ fences, plan }: PlacementState, reviewedFromMs: number): Fence[] {
  return fences.filter(({ node, atMs }) => isRegistered(plan, node) && atMs < reviewedFromMs);
}

/** Where the plans in a backup are behind what has happened since. */
export async function reviewPlans({ db }: Hub): Promise<string[]> {
  const findings: string[] = [];
  const restore = await db.selectFrom("restores").select("started_at").executeTakeFirst();
  for (const envId of await plannedEnvs(db)) {
    const stored = await readPlacement(db, envId);
    const { plan } = stored;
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
        moveOf(stored, stack) ? `The move of ${stack} in ${envId} will be cancelled.` : [],
      ),
      ...staleFences(stored, restore?.started_at ?? Infinity).map(
        ({ node }) =>
          `The fence of ${node} will end, for it may have come back since the backup. If it is still off, fence it again; else enrol it again.`,
      ),
    );
    if (stacks.length > 0) {
      findings.push(
        `A node that joined ${envId} after the backup is unknown here. If it runs a placed stack, add and enrol it before accepting, or that stack will run twice.`,
      );
    }
  }
  return findings;
}

/** Reservations stay, for no restore proves that their work has ended. */
export async function acceptPlans(tx: Tx, jump: number, reviewedFromMs: number): Promise<void> {
  for (const envId of await plannedEnvs(tx.db)) {
    await updatePlacement(tx, envId, (stored) => {
      const stale = staleFences(stored, reviewedFromMs);
      return {
        ...stored,
        plan: { ...stored.plan, revision: stored.plan.revision + jump },
        granted: stored.granted + jump,
        fences: stored.fences.filter((fence) => !stale.includes(fence)),
        moves: [],
      };
    });
  }
}
