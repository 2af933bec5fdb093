import { z } from "zod";
import type { Area } from "../area.ts";
import { route } from "../http/route.ts";

const health = route({
  method: "GET",
  path: "/healthz",
  summary: "Whether the hub can reach its database",
  access: { open: true },
  reply: z.object({ ok: z.literal(true) }),
  async handle({ hub }) {
    await hub.db.selectFrom("environments").select("env_id").limit(1).execute();
    return { ok: true as const };
  },
});

export const accessArea: Area = { routes: [health] };
