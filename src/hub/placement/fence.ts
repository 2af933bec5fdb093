import { Failure } from "../../core/failure.ts";
import { fence, isFenced, passingRefusal, release, unfence } from "../../placement/ledger.ts";
import { isRegistered, own, stacksOf } from "../../placement/ownership.ts";
import { register } from "../../placement/save.ts";
import { doubtAbout } from "../../placement/sightings.ts";
import type { Activation, Fenced, FenceRequest, RecoverRequest } from "../../protocol/placement.ts";
import type { Hub } from "../hub.ts";
import { envLock, findNode } from "../tenancy/lookup.ts";
import { revokeNode } from "../tenancy/nodes.ts";
import type { NodeRow } from "../tenancy/tables.ts";
import { inspect } from "./inspect.ts";
import { changeLedger, currentLedger, readLedger, updateLedger } from "./ledgers.ts";
import { findMember, unbindHost } from "./members.ts";
import type { Doer } from "./orders.ts";
import { ordersFor, reportsBy } from "./reports.ts";
import { coordinatorUrl } from "./settings.ts";

// The two ways to free what a node left behind: on the node's own proof, or on the operator's word.

/** Frees the chosen reservations whose nodes answer that the work has ended, and refuses if any other remains. */
export async function recover(hub: Hub, { envId, actor }: Doer, wish: RecoverRequest): Promise<Activation[]> {
  const { reservations, plan } = await readLedger(hub.db, envId);
  const chosen = reservations.filter(
    ({ service, node }) => service === (wish.service ?? service) && node === (wish.node ?? node),
  );
  // Each token was read before its node is asked, so the answer is later than the work that took it.
  const outcomes = await Promise.allSettled(
    chosen.map(async ({ service, node, token }) => {
      const [sighting] = await inspect(hub, envId, [{ service, node, address: own(plan.nodes, node) ?? null }]);
      const doubt = sighting && doubtAbout(sighting, coordinatorUrl(hub, envId));
      if (doubt) throw doubt;
      if (!sighting || !("state" in sighting) || (sighting.state.busy && !sighting.state.interrupted)) {
        throw passingRefusal(
          `Node ${node} is still busy with ${service}.`,
          "Let it finish; after a crash, run `tugd tick` there.",
        );
      }
      await changeLedger(hub, envId, (ledger, tx) => {
        const detail = "Freed its reservation: the work that took it has ended.";
        tx.event({ actor, kind: "reservation.recovered", envId, stack: service, nodeId: node, detail });
        return release(ledger, token);
      });
    }),
  );
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  return chosen.map(({ service, node, revision }) => ({ service, node, revision }));
}

export function fenceNode(hub: Hub, { envId, actor }: Doer, node: string, word: FenceRequest): Promise<Fenced> {
  return hub.write(envLock(envId), async (tx) => {
    const before = await readLedger(tx.db, envId);
    // Read first: revoking drops them.
    const unreserved = isRegistered(before.plan, node) ? [] : await ordersFor(tx.db, envId, node);
    if ((await findNode(tx.db, node))?.env_id === envId) await revokeNode(hub, tx, node, actor);
    else if (!isRegistered(before.plan, node) && !isFenced(before, node)) {
      throw new Failure("NOT_FOUND", `There is no node ${node} in ${envId}.`, {
        remedy: "See `tugd node list` and `tugd placement show`.",
      });
    }
    const detail = `Declared ${word.destroyed ? "destroyed" : "powered off"}: ${word.reason}`;
    tx.event({ actor, kind: "node.fenced", level: "warn", envId, nodeId: node, detail });
    const running = [...(await reportsBy(tx.db, envId, node)), ...unreserved].map(({ service }) => service);
    const { plan, revivable } = await updateLedger(tx, envId, (ledger) =>
      fence(ledger, { ...word, node, atMs: tx.now, running }),
    );
    const owns = stacksOf(plan, node);
    const unpinned = owns.filter((stack) => revivable.some((mark) => mark.node === node && mark.service === stack));
    if (unpinned.length === 0) await unbindHost(tx, envId, node);
    const freed = before.reservations.filter((held) => held.node === node).map(({ service }) => service);
    return { node, env_id: envId, freed, owns, unpinned };
  });
}

/** Fencing revoked the node, so a check-in since then means that it has enrolled again, perhaps elsewhere. */
export async function liftFence(hub: Hub, { node_id: node, env_id: envId }: NodeRow): Promise<void> {
  if (!isFenced(await currentLedger(hub, envId), node)) return;
  await changeLedger(hub, envId, async (ledger, tx) => {
    if (!isFenced(ledger, node) || (await findNode(tx.db, node))?.revoked_at !== null) return ledger;
    tx.event({ actor: "hub", kind: "node.unfenced", envId, nodeId: node, detail: "It has enrolled again." });
    const member = await findMember(tx.db, node);
    const back = unfence(ledger, node);
    return member && isRegistered(ledger.plan, node) ? register(back, node, member.address) : back;
  });
}
