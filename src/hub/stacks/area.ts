import { messageOf } from "../../core/failure.ts";
import type { Area } from "../area.ts";
import { encryptOldBundles } from "../bundles/plain-archives.ts";
import { agentRoutes } from "../checkin/routes.ts";
import { flushPresence, watchPresence } from "../nodes/presence.ts";
import { nodeRoutes } from "../nodes/routes.ts";
import { keyringOf } from "../secrets/keyring.ts";
import { lossRoutes } from "./losses.ts";
import { PRUNE_EVERY_MS, prune } from "./prune.ts";
import { stackRoutes } from "./routes.ts";

export const tenancyArea: Area = {
  routes: [...agentRoutes, ...nodeRoutes, ...stackRoutes, ...lossRoutes],
  async start(hub) {
    await encryptOldBundles(hub, (await keyringOf(hub)).data, hub.log);
    // The only hub on its file: an upload that is unfinished now was cut off, and may be what has filled the disk.
    if (hub.room) await prune(hub, 0).catch((error) => hub.log.warn(`Pruning failed: ${messageOf(error)}`));
    watchPresence(hub);
    hub.every("Pruning", { pauseMs: PRUNE_EVERY_MS }, () => prune(hub));
  },
  stop: flushPresence,
};
