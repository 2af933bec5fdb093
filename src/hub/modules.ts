import { decodeJoin } from "../protocol/join.ts";
import type { Access } from "../protocol/routes/contract.ts";
import type { Caller } from "./auth/caller.ts";
import { backupModule } from "./backup/module.ts";
import { checkinModule } from "./checkin/routes.ts";
import { dashboardModule } from "./fleet/dashboard.ts";
import { fleetModule } from "./fleet/module.ts";
import { httpModule } from "./http/module.ts";
import type { HubRequest, Route } from "./http/route.ts";
import type { Hub, Module } from "./hub.ts";
import { imagesModule } from "./images/module.ts";
import { installModule, joinCaller } from "./install/module.ts";
import { metricsModule } from "./metrics/module.ts";
import { movesModule } from "./moves/module.ts";
import { nodesModule } from "./nodes/routes.ts";
import { notifyModule } from "./notify/module.ts";
import { overviewModule } from "./overview/module.ts";
import { placementCaller, placementModule } from "./placement/module.ts";
import { refuseUnderReview } from "./reconcile/review-gate.ts";
import { rolloutsModule } from "./rollouts/drive.ts";
import { runsModule } from "./runs/module.ts";
import { nodeCaller, secretsModule } from "./secrets/module.ts";
import { signInModule } from "./sign-in/module.ts";
import { sourcesModule } from "./sources/module.ts";
import { stacksModule } from "./stacks/routes.ts";
import { refuseWhenFull, storageModule } from "./storage.ts";
import { syncModule } from "./sync/module.ts";
import { tasksModule } from "./tasks/module.ts";
import { upgradesModule } from "./upgrades/module.ts";

/** The hub's parts, in the order in which they start. */
export const modules: readonly Module[] = [
  storageModule,
  httpModule,
  signInModule,
  stacksModule,
  nodesModule,
  checkinModule,
  imagesModule,
  tasksModule,
  fleetModule,
  overviewModule,
  dashboardModule,
  metricsModule,
  installModule,
  placementModule,
  movesModule,
  rolloutsModule,
  upgradesModule,
  secretsModule,
  backupModule,
  runsModule,
  notifyModule,
  syncModule,
  sourcesModule,
];

export const routes: readonly Route[] = modules.flatMap((module) => module.routes);

export async function identify(
  hub: Hub,
  bearer: string,
  access: Access,
  request: HubRequest,
): Promise<Caller | undefined> {
  // Placement knows its own bearers, so the vault is not asked about them.
  const member = access.placement && (await placementCaller(hub, bearer, request));
  if (member) return member;
  if (access.join && /^tugd\d+\./.test(bearer)) return joinCaller(hub, decodeJoin(bearer));
  return access.node && nodeCaller(hub, bearer, request);
}

export async function guard(hub: Hub, route: Route, caller: Caller): Promise<void> {
  refuseWhenFull(hub, route, caller);
  await refuseUnderReview(hub, route, caller);
}
