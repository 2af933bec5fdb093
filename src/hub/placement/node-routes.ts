import { z } from "zod";
import { Failure } from "../../core/failure.ts";
import {
  activatedSchema,
  activateSchema,
  listingSchema,
  NODE_HEADER,
  pinnedSchema,
  pollReplySchema,
  pollSchema,
} from "../../protocol/placement/authority.ts";
import { isRegistered } from "../../protocol/placement/ownership.ts";
import { planSchema } from "../../protocol/placement/plan.ts";
import type { Route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { activate } from "./authority.ts";
import { expectMember, listMember, waitingMember } from "./listing.ts";
import { notePulled } from "./moves.ts";
import { answerPoll, noticesFor } from "./questions.ts";
import { pin } from "./rules/revival.ts";
import { release } from "./rules/state.ts";
import { actsFor, coordinatorRoute, requireActsFor } from "./scope.ts";
import { changeLedger, currentLedger, readLedger } from "./stored-state.ts";

const NODE_OR_ADMIN = { placement: true, role: "admin", reach: "env" } as const;

const list = coordinatorRoute({
  method: "GET",
  path: "/deployments",
  summary: "The placement plan and the outstanding reservations",
  access: { placement: true, role: "viewer", reach: "env" },
  reply: listingSchema.extend({ plan: planSchema }).partial({ draining: true, unpinned: true }),
  async handle({ hub, caller, envId, request }) {
    const ledger = await currentLedger(hub, envId);
    const isOwn = await actsFor(hub, caller, envId);
    const asker = (caller.kind === "placement" && caller.nodeId) || request.headers[NODE_HEADER];
    return {
      plan: ledger.plan,
      activations: ledger.reservations.map(({ atMs: _, ...held }) =>
        isOwn(held.node) ? held : { ...held, token: null },
      ),
      ...(asker && isOwn(asker) && { ...noticesFor(ledger, asker), granted: ledger.granted }),
    };
  },
});

const reserve = coordinatorRoute({
  method: "POST",
  path: "/deployments/activate",
  summary: "Reserve the start, or the stop, of a stack on a node",
  access: NODE_OR_ADMIN,
  body: activateSchema,
  reply: activatedSchema,
  async handle({ hub, caller, envId, body }) {
    await requireActsFor(hub, caller, envId, body.node);
    await listIfWaiting(hub, envId, body.node);
    await notePulled(hub, envId, body);
    return { token: await activate(hub, envId, body) };
  },
});

/** A node's first tick enrols, checks in and asks to start, with no time in between for the hub to list it. */
async function listIfWaiting(hub: Hub, envId: string, node: string): Promise<void> {
  const member = await waitingMember(hub, node);
  if (member?.env_id !== envId || isRegistered((await readLedger(hub.db, envId)).plan, node)) return;
  await listMember(hub, member);
}

const giveBack = coordinatorRoute({
  method: "DELETE",
  path: "/deployments/activations/:token",
  summary: "Release a reservation; releasing it again is fine",
  access: NODE_OR_ADMIN,
  reply: z.object({ released: z.boolean() }),
  async handle({ hub, caller, envId, params }) {
    const held = (await currentLedger(hub, envId)).reservations.find(({ token }) => token === params.token);
    if (held) {
      await requireActsFor(hub, caller, envId, held.node);
      await changeLedger(hub, envId, (ledger) => release(ledger, held.token));
    }
    return { released: true };
  },
});

const pinned = coordinatorRoute({
  method: "POST",
  path: "/deployments/pinned",
  summary: "Report that a node's engine will not revive a stack",
  access: NODE_OR_ADMIN,
  body: pinnedSchema,
  async handle({ hub, caller, envId, body }) {
    await requireActsFor(hub, caller, envId, body.node);
    await changeLedger(hub, envId, (ledger) => pin(ledger, body));
  },
});

const poll = coordinatorRoute({
  method: "POST",
  path: "/deployments/poll",
  summary: "A daemon's long poll for inspections and changes of plan",
  access: { placement: true },
  body: pollSchema,
  reply: pollReplySchema,
  async handle({ hub, caller: { nodeId }, envId, body, request }) {
    if (nodeId === null) throw new Failure("FORBIDDEN", "Only a node with a placement token of its own can poll.");
    if (body.cursor === undefined) expectMember(hub, nodeId);
    return answerPoll(hub, { envId, nodeId }, body, request.signal);
  },
});

export const nodeRoutes: Route[] = [list, reserve, giveBack, pinned, poll].flat();
