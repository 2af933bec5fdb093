import type { Checkin } from "../../protocol/checkin.ts";
import type { PlacementCaller } from "../auth/caller.ts";
import type { HubRequest } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { afterReview } from "../reconcile/review-gate.ts";
import type { NodeRow } from "../stacks/tables.ts";
import type { Tx } from "../store/transaction.ts";
import { liftFence, markStarts, unmarkOutsider } from "./fence.ts";
import { expectMember, listWaitingMembers } from "./listing.ts";
import { authenticateMember, dropTokens, type Member } from "./members.ts";
import { abandonMovesTo, driveMoves, skipPulls } from "./moves.ts";
import { nodeRoutes } from "./node-routes.ts";
import { operatorRoutes } from "./operator-routes.ts";
import { isFenced } from "./rules/state.ts";
import { httpOf } from "./settings.ts";
import { currentPlacement, placementTopics, placementWith } from "./stored-state.ts";

const ROUND_MS = 500;

/** A fence that has waited for the node's new token must not wait for its next check-in as well. */
const welcomeBack = afterReview(async (hub, member: Member): Promise<void> => {
  if (isFenced(await currentPlacement(hub, member.env_id), member.node_id)) await liftFence(hub, member);
});

export const placementModule: Module = {
  routes: [...nodeRoutes, ...operatorRoutes],
  async start(hub) {
    hub.every("Listing nodes in the plan", { pauseMs: ROUND_MS, topic: placementTopics.members }, () =>
      afterReview(listWaitingMembers)(hub),
    );
    hub.every("Moving stacks", { pauseMs: ROUND_MS, topic: placementTopics.moves }, () => afterReview(driveMoves)(hub));
  },
  stop: (hub) => httpOf(hub).close(),
};

export function placementCaller(hub: Hub, bearer: string, request: HubRequest): Promise<PlacementCaller | undefined> {
  return authenticateMember(hub, bearer, request, welcomeBack);
}

/** Call it while the revoked node still has its specs. */
export async function revokeMember(tx: Tx, node: NodeRow): Promise<void> {
  await markStarts(tx, node);
  await abandonMovesTo(tx, node);
  await dropTokens(tx, node.node_id);
}

/** A node, with the digest of its environment's placement state, if that has any. */
export type PlacedNode = NodeRow & { readonly placement_digest: string | null };

/** After every check-in. It reads and writes nothing unless there is news. */
export async function notePlacement(hub: Hub, node: PlacedNode, checkin: Checkin, changed: boolean): Promise<void> {
  if (changed) expectMember(hub, node.node_id);
  if (node.placement_digest !== null) await followCheckin(hub, node, checkin, node.placement_digest);
}

const followCheckin = afterReview(async (hub, node: NodeRow, checkin: Checkin, digest: string): Promise<void> => {
  let stored = await placementWith(hub, node.env_id, digest);
  if (isFenced(stored, node.node_id)) stored = await liftFence(hub, node);
  await unmarkOutsider(hub, stored, node);
  if (!checkin.prefetches) await skipPulls(hub, stored, node);
});
