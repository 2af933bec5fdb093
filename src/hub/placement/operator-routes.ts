import { placementApi } from "../../protocol/routes/placement.ts";
import type { Route } from "../http/route.ts";
import { savePlan } from "./authority.ts";
import { recover } from "./fence.ts";
import { beginMove, cancelMove, moveProgress } from "./moves.ts";
import { parsePlan } from "./rules/plan.ts";
import { traefikConfig } from "./rules/routes.ts";
import { coordinatorRoute } from "./scope.ts";
import { placementStatus, placementWork, routesOf } from "./status.ts";
import { readPlacement } from "./stored-state.ts";

const save = coordinatorRoute(placementApi.save, async ({ hub, actor, envId, query, body }) => {
  const plan = parsePlan(body, hub.settings.placement?.requiredStates);
  return {
    plan: await savePlan(hub, envId, { actor, plan: () => plan, withoutData: query.without_data !== undefined }),
  };
});

const status = coordinatorRoute(placementApi.status, ({ hub, envId }) => placementStatus(hub, envId));

const traefik = coordinatorRoute(placementApi.traefik, async ({ hub, envId }) =>
  traefikConfig(await routesOf(hub, (await readPlacement(hub.db, envId)).plan)),
);

const work = coordinatorRoute(placementApi.work, ({ hub, envId }) => placementWork(hub, envId));

const move = coordinatorRoute(placementApi.move, async ({ hub, actor, envId, body }) => {
  await beginMove(hub, { envId, actor }, body);
  return moveProgress(hub, envId, body.service, body.to);
});

const progress = coordinatorRoute(placementApi.moveProgress, ({ hub, envId, params, query }) =>
  moveProgress(hub, envId, params.service, query.to),
);

const cancel = coordinatorRoute(placementApi.cancelMove, ({ hub, actor, envId, params }) =>
  cancelMove(hub, { envId, actor }, params.service),
);

const recovery = coordinatorRoute(placementApi.recover, async ({ hub, actor, envId, body }) => ({
  freed: await recover(hub, { envId, actor }, body),
}));

export const operatorRoutes: Route[] = [save, status, traefik, work, move, progress, cancel, recovery].flat();
