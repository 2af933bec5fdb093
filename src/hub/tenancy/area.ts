import { messageOf } from "../../core/failure.ts";
import type { Area } from "../area.ts";
import { lossRoutes } from "../data/losses.ts";
import { keyringOf } from "../vault/keyring.ts";
import { agentRoutes } from "./agent-routes.ts";
import { nodeRoutes } from "./node-routes.ts";
import { encryptOldBundles } from "./plain-archives.ts";
import { flushPresence, PRESENCE_FLUSH_MS } from "./presence.ts";
import { PRUNE_EVERY_MS, prune } from "./prune.ts";
import { stackRoutes } from "./stack-routes.ts";

export const tenancyArea: Area = {
  routes: [...agentRoutes, ...nodeRoutes, ...stackRoutes, ...lossRoutes],
  async start(hub) {
    await encryptOldBundles(hub, (await keyringOf(hub)).data, hub.log);
    // The only hub on its file: an upload that is unfinished now was cut off, and may be what has filled the disk.
    if (hub.room) await prune(hub, 0).catch((error) => hub.log.warn(`Pruning failed: ${messageOf(error)}`));
    hub.every("Recording check-in times", { pauseMs: PRESENCE_FLUSH_MS }, () => flushPresence(hub));
    hub.every("Pruning", { pauseMs: PRUNE_EVERY_MS }, () => prune(hub));
  },
  stop: flushPresence,
};
