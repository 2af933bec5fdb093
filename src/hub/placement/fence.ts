import { Failure } from "../../core/failure.ts";
import type { Activation, Fenced, FenceRequest, RecoverRequest } from "../../protocol/placement/authority.ts";
import { isRegistered, own, ownersOf, stacksOf } from "../../protocol/placement/ownership.ts";
import { passingRefusal } from "../../protocol/placement/refusals.ts";
import type { Hub } from "../hub.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { recordNothingRuns } from "../status/record-status.ts";
import { envLock, findNode } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";
import type { Doer } from "./follow.ts";
import { inspect } from "./inspect.ts";
import { findMember, unbindHost } from "./members.ts";
import { reportsBy, startsOn } from "./reports.ts";
import { doubtAbout } from "./rules/probes.ts";
import { dropMarks, hasMarks, mark, unenforced } from "./rules/revival.ts";
import { register } from "./rules/save.ts";
import { fence, isFenced, type PlacementState, release, unfence } from "./rules/state.ts";
import { coordinatorUrl } from "./settings.ts";
import { changePlacement, readPlacement, updatePlacement } from "./stored-state.ts";

// The two ways to free what a node left behind: on the node's own proof, or on the operator's word.

/** Frees the chosen reservations whose nodes answer that the work has ended, and refuses if any other remains. */
export async function recover(hub: Hub, { envId, actor }: Doer, request: RecoverRequest): Promise<Activation[]> {
  const { reservations, plan } = await readPlacement(hub.db, envId);
  const chosen = reservations.filter(
    ({ service, node }) => service === (request.service ?? service) && node === (request.node ?? node),
  );
  // Each token was read before its node is asked, so the answer is later than the work that took it.
  const outcomes = await Promise.allSettled(
    chosen.map(async ({ service, node, token }) => {
      const [probeResult] = await inspect(hub, envId, [{ service, node, address: own(plan.nodes, node) ?? null }]);
      const doubt = probeResult && doubtAbout(probeResult, coordinatorUrl(hub, envId));
      if (doubt) throw doubt;
      if (!probeResult || !("state" in probeResult) || (probeResult.state.busy && !probeResult.state.interrupted)) {
        throw passingRefusal(
          `Node ${node} is still busy with ${service}.`,
          "Let it finish; after a crash, run `tugd tick` there.",
        );
      }
      await changePlacement(hub, envId, (stored, tx) => {
        const detail = "Freed its reservation: the work that took it has ended.";
        tx.event({ actor, kind: "reservation.recovered", envId, stack: service, nodeId: node, detail });
        return release(stored, token);
      });
    }),
  );
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  return chosen.map(({ service, node, revision }) => ({ service, node, revision }));
}

export function fenceNode(
  hub: Hub,
  { envId, actor }: Doer,
  node: string,
  word: FenceRequest,
  revoke: (tx: Tx) => Promise<void>,
): Promise<Fenced> {
  return hub.write(envLock(envId), async (tx) => {
    const before = await readPlacement(tx.db, envId);
    if ((await findNode(tx.db, node))?.env_id === envId) await revoke(tx);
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
    const { plan, revivable } = await updatePlacement(tx, envId, (stored) => {
      const fenced = fence(stored, { node, reason: word.reason, atMs: tx.now });
      if (word.destroyed) return dropMarks(fenced, node);
      return isFenced(stored, node) ? fenced : mark(fenced, running);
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
): Promise<PlacementState> {
  return changePlacement(hub, envId, async (stored, tx) => {
    if (!isFenced(stored, node) || (await findNode(tx.db, node))?.revoked_at !== null) return stored;
    const member = await findMember(tx.db, node);
    // Its host would revive a stack. Another host's answers say nothing of that, and only its token tells them apart.
    if (member?.host_id && member.token_hash === null && isRegistered(stored.plan, node)) return stored;
    tx.event({ actor: "hub", kind: "node.unfenced", envId, nodeId: node, detail: "It has enrolled again." });
    const back = unfence(stored, node);
    return member && isRegistered(stored.plan, node) ? register(back, node, member.address) : back;
  });
}

// A node that takes no reservations is known by its orders and check-ins. Marks stand in while it has neither.

/** Revoking a node drops its orders, on which it may have acted unreported. Call it before its tokens are dropped. */
export async function markStarts(tx: Tx, { node_id: node, env_id: envId }: NodeRow): Promise<void> {
  await updatePlacement(tx, envId, async (stored) => {
    const reserves = isRegistered(stored.plan, node) && (await findMember(tx.db, node))?.token_hash;
    if (reserves) return stored;
    const orders = await startsOn(tx.db, envId, node);
    const reported = new Set((await reportsBy(tx.db, envId, node)).map(({ service }) => service));
    return mark(
      stored,
      orders.filter(({ service }) => !reported.has(service) && !ownersOf(stored.plan, service)),
    );
  });
}

/** After a check-in, which speaks for a node outside the plan. */
export async function unmarkOutsider(
  hub: Hub,
  seen: PlacementState,
  { node_id: node, env_id: envId }: NodeRow,
): Promise<void> {
  const due = (stored: PlacementState): boolean =>
    !isRegistered(stored.plan, node) && hasMarks(stored, node) && !isFenced(stored, node);
  if (!due(seen)) return;
  await changePlacement(hub, envId, async (stored, tx) =>
    due(stored) && (await findNode(tx.db, node))?.revoked_at === null ? dropMarks(stored, node) : stored,
  );
}
