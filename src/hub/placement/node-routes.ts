import { Failure } from "../../core/failure.ts";
import { NODE_HEADER } from "../../protocol/placement/authority.ts";
import { isRegistered } from "../../protocol/placement/ownership.ts";
import { placementApi } from "../../protocol/routes/placement.ts";
import type { Route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { activate } from "./authority.ts";
import { expectMember, listMember, waitingMember } from "./listing.ts";
import { notePulled } from "./moves.ts";
import { answerPoll, noticesFor } from "./questions.ts";
import { pin } from "./rules/revival.ts";
import { release } from "./rules/state.ts";
import { actsFor, coordinatorRoute, requireActsFor } from "./scope.ts";
import { changePlacement, currentPlacement, readPlacement } from "./stored-state.ts";

const list = coordinatorRoute(placementApi.list, async ({ hub, caller, envId, request }) => {
  const stored = await currentPlacement(hub, envId);
  const isOwn = await actsFor(hub, caller, envId);
  const asker = (caller.kind === "placement" && caller.nodeId) || request.headers[NODE_HEADER];
  return {
    plan: stored.plan,
    activations: stored.reservations.map(({ atMs: _, ...held }) =>
      isOwn(held.node) ? held : { ...held, token: null },
    ),
    ...(asker && isOwn(asker) && { ...noticesFor(stored, asker), granted: stored.granted }),
  };
});

const reserve = coordinatorRoute(placementApi.activate, async ({ hub, caller, envId, body }) => {
  await requireActsFor(hub, caller, envId, body.node);
  await listIfWaiting(hub, envId, body.node);
  await notePulled(hub, envId, body);
  return { token: await activate(hub, envId, body) };
});

/** A node's first tick enrols, checks in and asks to start, with no time in between for the hub to list it. */
async function listIfWaiting(hub: Hub, envId: string, node: string): Promise<void> {
  const member = await waitingMember(hub, node);
  if (member?.env_id !== envId || isRegistered((await readPlacement(hub.db, envId)).plan, node)) return;
  await listMember(hub, member);
}

const giveBack = coordinatorRoute(placementApi.release, async ({ hub, caller, envId, params }) => {
  const held = (await currentPlacement(hub, envId)).reservations.find(({ token }) => token === params.token);
  if (held) {
    await requireActsFor(hub, caller, envId, held.node);
    await changePlacement(hub, envId, (stored) => release(stored, held.token));
  }
  return { released: true };
});

const pinned = coordinatorRoute(placementApi.pinned, async ({ hub, caller, envId, body }) => {
  await requireActsFor(hub, caller, envId, body.node);
  await changePlacement(hub, envId, (stored) => pin(stored, body));
});

const poll = coordinatorRoute(placementApi.poll, async ({ hub, caller: { nodeId }, envId, body, request }) => {
  if (nodeId === null) throw new Failure("FORBIDDEN", "Only a node with a placement token of its own can poll.");
  if (body.cursor === undefined) expectMember(hub, nodeId);
  return answerPoll(hub, { envId, nodeId }, body, request.signal);
});

export const nodeRoutes: Route[] = [list, reserve, giveBack, pinned, poll].flat();
