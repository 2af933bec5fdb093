import type { Area } from "../area.ts";
import { agentRoutes } from "./agent-routes.ts";
import { nodeRoutes } from "./node-routes.ts";
import { flushPresence, PRESENCE_FLUSH_MS } from "./presence.ts";
import { PRUNE_EVERY_MS, prune } from "./prune.ts";
import { stackRoutes } from "./stack-routes.ts";

export const tenancyArea: Area = {
  routes: [...agentRoutes, ...nodeRoutes, ...stackRoutes],
  async start(hub) {
    hub.every("Recording check-in times", { pauseMs: PRESENCE_FLUSH_MS }, () => flushPresence(hub));
    hub.every("Pruning", { pauseMs: PRUNE_EVERY_MS }, () => prune(hub));
  },
  stop: flushPresence,
};
