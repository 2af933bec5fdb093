import { Failure } from "../../core/failure.ts";
import type { Activation, Fenced, FenceRequest, RecoverRequest } from "../../protocol/placement/authority.ts";
import { isRegistered, own, stacksOf } from "../../protocol/placement/ownership.ts";
import { passingRefusal } from "../../protocol/placement/refusals.ts";
import { recordNothingRuns } from "../checkin/record-status.ts";
import type { Hub } from "../hub.ts";
import { revokeNode } from "../nodes/nodes.ts";
import { envLock, findNode } from "../stacks/lookup.ts";
import type { NodeRow } from "../stacks/tables.ts";
import type { Doer } from "./follow.ts";
import { inspect } from "./inspect.ts";
import { findMember, unbindHost } from "./members.ts";
import { reportsBy } from "./reports.ts";
import { doubtAbout } from "./rules/probes.ts";
import { dropMarks, hasMarks, mark, unenforced } from "./rules/revival.ts";
import { register } from "./rules/save.ts";
import { fence, isFenced, type Ledger, release, unfence } from "./rules/state.ts";
import { coordinatorUrl } from "./settings.ts";
import { changeLedger, readLedger, updateLedger } from "./stored-state.ts";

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
    if ((await findNode(tx.db, node))?.env_id === envId) await revokeNode(hub, tx, node, actor);
    else if (!isRegistered(before.plan, node) && !isFenced(before, node) && !hasMarks(before, node)) {
      throw new Failure("NOT_FOUND", `There is no node ${node} in ${envId}.`, {
        remedy: "See `tugd node list` and `tugd placement show`.",
      });
    }
    const detail = `Declared ${word.destroyed ? "destroyed" : "powered off"}: ${word.reason}`;
    tx.event({ actor, kind: "node.fenced", envId, nodeId: node, detail });
    // Beside the marks that it has: it may have started these before it enforced placement.
    const running = unenforced(before, await reportsBy(tx.db, envId, node));
    if (word.destroyed) await recordNothingRuns(tx, envId, node);
    const { plan, revivable } = await updateLedger(tx, envId, (ledger) => {
      const fenced = fence(ledger, { node, reason: word.reason, atMs: tx.now });
      if (word.destroyed) return dropMarks(fenced, node);
      return isFenced(ledger, node) ? fenced : mark(fenced, running);
    });
    const owns = stacksOf(plan, node);
    const unpinned = owns.filter((stack) => revivable.some((one) => one.node === node && one.service === stack));
    if (unpinned.length === 0) await unbindHost(tx, envId, node);
    const freed = before.reservations.filter((held) => held.node === node).map(({ service }) => service);
    return { node, env_id: envId, freed, owns, unpinned };
  });
}

/** Fencing revoked the node, so a check-in or a placement token since then means that it has enrolled again, perhaps elsewhere. */
export function liftFence(
  hub: Hub,
  { node_id: node, env_id: envId }: Pick<NodeRow, "node_id" | "env_id">,
): Promise<Ledger> {
  return changeLedger(hub, envId, async (ledger, tx) => {
    if (!isFenced(ledger, node) || (await findNode(tx.db, node))?.revoked_at !== null) return ledger;
    const member = await findMember(tx.db, node);
    // Its host would revive a stack. Another host's answers say nothing of that, and only its token tells them apart.
    if (member?.host_id && member.token_hash === null && isRegistered(ledger.plan, node)) return ledger;
    tx.event({ actor: "hub", kind: "node.unfenced", envId, nodeId: node, detail: "It has enrolled again." });
    const back = unfence(ledger, node);
    return member && isRegistered(ledger.plan, node) ? register(back, node, member.address) : back;
  });
}
