import { isRegistered, ownersOf } from "../../protocol/placement/ownership.ts";
import type { Hub } from "../hub.ts";
import { findNode } from "../stacks/lookup.ts";
import type { NodeRow } from "../stacks/tables.ts";
import type { Tx } from "../store/transaction.ts";
import { findMember } from "./members.ts";
import { ordersFor, reportsBy } from "./reports.ts";
import { dropMarks, hasMarks, mark } from "./rules/revival.ts";
import { isFenced, type Ledger } from "./rules/state.ts";
import { changeLedger, updateLedger } from "./stored-state.ts";

// A node that takes no reservations is known by its orders and check-ins. Marks stand in while it has neither.

/** Revoking a node drops its orders, on which it may have acted unreported. Call it before its tokens are dropped. */
export async function markOrders(tx: Tx, { node_id: node, env_id: envId }: NodeRow): Promise<void> {
  await updateLedger(tx, envId, async (ledger) => {
    const reserves = isRegistered(ledger.plan, node) && (await findMember(tx.db, node))?.token_hash;
    if (reserves) return ledger;
    const orders = await ordersFor(tx.db, envId, node);
    const reported = new Set((await reportsBy(tx.db, envId, node)).map(({ service }) => service));
    return mark(
      ledger,
      orders.filter(({ service }) => !reported.has(service) && !ownersOf(ledger.plan, service)),
    );
  });
}

/** After a check-in, which speaks for a node outside the plan. */
export async function unmarkOutsider(hub: Hub, seen: Ledger, { node_id: node, env_id: envId }: NodeRow): Promise<void> {
  const due = (ledger: Ledger): boolean =>
    !isRegistered(ledger.plan, node) && hasMarks(ledger, node) && !isFenced(ledger, node);
  if (!due(seen)) return;
  await changeLedger(hub, envId, async (ledger, tx) =>
    due(ledger) && (await findNode(tx.db, node))?.revoked_at === null ? dropMarks(ledger, node) : ledger,
  );
}
