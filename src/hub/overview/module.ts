import { sql } from "kysely";
import { isFailure } from "../../core/failure.ts";
import { overviewApi } from "../../protocol/routes/overview.ts";
import { taskApi } from "../../protocol/routes/tasks.ts";
import { type Caller, callersFor, nodeFilter, requireReach, requireScope } from "../auth/caller.ts";
import { nodeViews } from "../fleet/views.ts";
import { route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { DAY_MS, readUsage } from "../nodes/usage.ts";
import { requireNode } from "../store/lookup.ts";
import { requireMayEnter } from "../tasks/rights.ts";
import { differenceRoute } from "./difference.ts";
import { stackRoute } from "./stack.ts";

const DEPLOYS_SHOWN = 200;

const usage = route(overviewApi.usage, async ({ hub, caller, params: { node: node_id } }) => {
  const { env_id } = await requireNode(hub.db, node_id);
  requireScope(caller, env_id);
  if (!(await nodeFilter(hub.db, caller))(node_id)) requireReach(caller, "env");
  const now = hub.clock.now();
  const [node] = await nodeViews(hub, { node_id });
  // A window or an outage may put hours between the order and the deploy. A row of 0.1.0 has only the former's time.
  const at = sql<number>`coalesce(o.ended_at, c.at)`;
  const deploys = await hub.db
    .selectFrom("changes as c")
    .innerJoin("outcomes as o", (on) =>
      on.onRef("o.env_id", "=", "c.env_id").onRef("o.stack", "=", "c.stack").onRef("o.generation", "=", "c.generation"),
    )
    .select([at.as("at"), "c.stack", "c.kind", "o.failed"])
    .where((eb) => eb.and({ "c.env_id": env_id, "o.node_id": node_id }))
    .where(at, ">", now - DAY_MS)
    .$if(caller.stacks.length > 0, (select) => select.where("c.stack", "in", caller.stacks))
    .orderBy(at, "desc")
    .limit(DEPLOYS_SHOWN)
    .execute();
  return {
    from: now - DAY_MS,
    now,
    points: await readUsage(hub.db, node_id, now, node?.state === "online" ? null : (node?.seen_at ?? null)),
    deploys: deploys.reverse().map(({ failed, ...rest }) => ({ ...rest, failed: failed === 1 })),
  };
});

/** Asks the very checks that the routes make, so the two cannot differ. */
const rights = route(overviewApi.rights, async ({ hub, caller, query }) => {
  const { env: env_id, stack } = query;
  const refusalOf = (check: () => unknown): Promise<string | undefined> =>
    (async () => check())().then(
      () => undefined,
      (error: unknown) => (isFailure(error, "FORBIDDEN") ? error.message : Promise.reject(error)),
    );
  const enter = async (as: Caller | undefined): Promise<void> => {
    if (!env_id || !stack || as?.kind !== "operator") return;
    const wanted = hub.db
      .selectFrom("node_specs")
      .select("sha")
      .where((eb) => eb.and({ env_id, stack }));
    const running = hub.db
      .selectFrom("node_stacks")
      .select("running_sha as sha")
      .where((eb) => eb.and({ env_id, stack }));
    const shas = (await wanted.union(running).execute()).flatMap(({ sha }) => sha ?? []);
    await requireMayEnter(hub, as, { env_id, stack }, shas);
  };
  const denied: Record<string, string> = {};
  for (const one of hub.routes.filter(({ access }) => access.role)) {
    const { method, path } = one;
    const isCommand = path === taskApi.exec.path || path === taskApi.run.path;
    const reason = await refusalOf(() => {
      const [first] = callersFor(caller, one, query);
      return isCommand && enter(first);
    });
    if (reason) denied[`${method} ${path}`] = reason;
  }
  return { denied };
});

/** What an operator looks at before acting on a stack. */
export const overviewModule: Module = { routes: [stackRoute, differenceRoute, usage, rights] };
