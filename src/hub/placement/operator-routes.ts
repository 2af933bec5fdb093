import { z } from "zod";
import { idSchema } from "../../protocol/checkin.ts";
import {
  activationSchema,
  fencedSchema,
  fenceRequestSchema,
  moveProgressSchema,
  moveRequestSchema,
  placementStatusSchema,
  placementWorkSchema,
  recoverRequestSchema,
} from "../../protocol/placement/authority.ts";
import { planNameSchema, planSchema } from "../../protocol/placement/plan.ts";
import { requireScope } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import { findNode } from "../stacks/lookup.ts";
import { savePlan } from "./authority.ts";
import { fenceNode, recover } from "./fence.ts";
import { beginMove, cancelMove, moveProgress } from "./moves.ts";
import { parsePlan } from "./rules/plan.ts";
import { traefikConfig } from "./rules/routes.ts";
import { coordinatorRoute } from "./scope.ts";
import { DEFAULT_ENV } from "./settings.ts";
import { placementStatus, placementWork, routesOf } from "./status.ts";
import { readLedger } from "./stored-state.ts";

const ADMIN = { role: "admin", reach: "env" } as const;
const VIEWER = { role: "viewer", reach: "env" } as const;

const save = coordinatorRoute({
  method: "PUT",
  path: "/deployments",
  summary: "Save a placement plan",
  access: ADMIN,
  query: z.object({ without_data: z.literal("true").optional() }),
  body: z.unknown(),
  bodyShape: planSchema,
  reply: z.object({ plan: planSchema }),
  async handle({ hub, actor, envId, query, body }) {
    const plan = parsePlan(body, hub.settings.placement?.requiredStates);
    return {
      plan: await savePlan(hub, envId, { actor, plan: () => plan, withoutData: query.without_data !== undefined }),
    };
  },
});

const status = coordinatorRoute({
  method: "GET",
  path: "/deployments/status",
  summary: "The selected instance of each route, and what is against the plan",
  access: { ...VIEWER, placement: true },
  reply: placementStatusSchema,
  handle: ({ hub, envId }) => placementStatus(hub, envId),
});

const traefik = coordinatorRoute({
  method: "GET",
  path: "/deployments/traefik",
  summary: "The selected instances, for Traefik's HTTP provider",
  access: { ...VIEWER, placement: true },
  reply: z.object({ http: z.record(z.enum(["routers", "services", "middlewares"]), z.unknown()).optional() }),
  handle: async ({ hub, envId }) => traefikConfig(await routesOf(hub, (await readLedger(hub.db, envId)).plan)),
});

const work = coordinatorRoute({
  method: "GET",
  path: "/deployments/work",
  summary: "Reservations, moves, fences and nodes that wait to be listed",
  access: VIEWER,
  reply: placementWorkSchema,
  handle: ({ hub, envId }) => placementWork(hub, envId),
});

const move = coordinatorRoute({
  method: "POST",
  path: "/deployments/moves",
  summary: "Move an instance of a placed stack to another node",
  access: ADMIN,
  body: moveRequestSchema,
  reply: moveProgressSchema,
  async handle({ hub, actor, envId, body }) {
    await beginMove(hub, { envId, actor }, body);
    return moveProgress(hub, envId, body.service, body.to);
  },
});

const progress = coordinatorRoute({
  method: "GET",
  path: "/deployments/moves/:service",
  summary: "How far a move has come",
  access: VIEWER,
  query: z.object({ to: planNameSchema }),
  reply: moveProgressSchema,
  handle: ({ hub, envId, params, query }) => moveProgress(hub, envId, params.service, query.to),
});

const cancel = coordinatorRoute({
  method: "DELETE",
  path: "/deployments/moves/:service",
  summary: "Cancel a move whose plan is not saved yet",
  access: ADMIN,
  handle: ({ hub, actor, envId, params }) => cancelMove(hub, { envId, actor }, params.service),
});

const recovery = coordinatorRoute({
  method: "POST",
  path: "/deployments/recover",
  summary: "Free reservations whose nodes prove that the work has ended",
  access: ADMIN,
  body: recoverRequestSchema,
  reply: z.object({ freed: z.array(activationSchema) }),
  handle: async ({ hub, actor, envId, body }) => ({ freed: await recover(hub, { envId, actor }, body) }),
});

const fence = route({
  method: "POST",
  path: "/v1/nodes/:node/fence",
  summary: "Record that a node is powered off, revoke it and free its reservations",
  access: ADMIN,
  /** For a node that only a plan knows. */
  query: z.object({ env: idSchema.optional() }),
  body: fenceRequestSchema,
  reply: fencedSchema,
  async handle({ hub, caller, actor, params, query, body }) {
    const envId = query.env ?? (await findNode(hub.db, params.node))?.env_id ?? DEFAULT_ENV;
    requireScope(caller, envId);
    return fenceNode(hub, { envId, actor }, params.node, body);
  },
});

export const operatorRoutes: Route[] = [save, status, traefik, work, move, progress, cancel, recovery, fence].flat();
