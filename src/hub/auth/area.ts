import { hubApi } from "../../protocol/routes/hub.ts";
import type { Area } from "../area.ts";
import { routesOf } from "../http/dispatch.ts";
import { openApiDocument } from "../http/openapi.ts";
import { route } from "../http/route.ts";
import { noteShared } from "./limits.ts";
import { tokenRoutes } from "./token-routes.ts";

const health = route(hubApi.health, async ({ hub }) => {
  await hub.db.selectFrom("environments").select("env_id").limit(1).execute();
  return { ok: true as const };
});

const openApi = route(hubApi.openApi, async ({ hub }) => openApiDocument(routesOf(hub), hub.settings.publicUrl));

export const accessArea: Area = {
  routes: [health, openApi, ...tokenRoutes],
  async onCheckin(hub, node, checkin, changed) {
    if (changed) await noteShared(hub, node, checkin);
  },
};
