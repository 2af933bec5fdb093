import type { Area } from "../area.ts";
import { underReview } from "../backup/review-state.ts";
import type { Hub } from "../hub.ts";
import { liftFence } from "./fence.ts";
import { expectMember, listWaitingMembers } from "./listing.ts";
import { markOrders, unmarkOutsider } from "./marks.ts";
import { addMember, authenticateMember, dropTokens, type Member } from "./members.ts";
import { abandonMovesTo, driveMoves, skipPulls } from "./moves.ts";
import { nodeRoutes } from "./node-routes.ts";
import { operatorRoutes } from "./operator-routes.ts";
import { acceptRestore, reviewRestore } from "./restore.ts";
import { isFenced } from "./rules/state.ts";
import { httpOf } from "./settings.ts";
import { currentLedger, placementTopics } from "./stored-state.ts";

const ROUND_MS = 500;

/** A fence that has waited for the node's new token must not wait for its next check-in as well. */
async function welcomeBack(hub: Hub, member: Member): Promise<void> {
  if (isFenced(await currentLedger(hub, member.env_id), member.node_id) && !(await underReview(hub))) {
    await liftFence(hub, member);
  }
}

export const placementArea: Area = {
  routes: [...nodeRoutes, ...operatorRoutes],
  async start(hub) {
    const unlessReviewed = (work: (hub: Hub) => Promise<unknown>) => async (): Promise<unknown> =>
      (await underReview(hub)) ? undefined : work(hub);
    hub.every(
      "Listing nodes in the plan",
      { pauseMs: ROUND_MS, topic: placementTopics.members },
      unlessReviewed(listWaitingMembers),
    );
    hub.every("Moving stacks", { pauseMs: ROUND_MS, topic: placementTopics.moves }, unlessReviewed(driveMoves));
  },
  stop: (hub) => httpOf(hub).close(),
  authenticate: async (hub, bearer, access, request) =>
    access.placement ? authenticateMember(hub, bearer, request, welcomeBack) : undefined,
  async onNodeAdded(hub, tx, node, request) {
    return addMember(hub, tx, node, request.placement);
  },
  async onNodeRevoked(_hub, tx, node) {
    await markOrders(tx, node);
    await abandonMovesTo(tx, node);
    await dropTokens(tx, node.node_id);
  },
  reviewRestore,
  onRestored: (_hub, tx, jump, reviewedFromMs) => acceptRestore(tx, jump, reviewedFromMs),
  async onCheckin(hub, node, checkin, changed) {
    if (changed) expectMember(hub, node.node_id);
    if (await underReview(hub)) return;
    let ledger = await currentLedger(hub, node.env_id);
    if (isFenced(ledger, node.node_id)) ledger = await liftFence(hub, node);
    await unmarkOutsider(hub, ledger, node);
    if (!checkin.prefetches) await skipPulls(hub, ledger, node);
  },
};
