import { Failure } from "../../core/failure.ts";
import { labelNodeSchema } from "../../protocol/operator.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { placementApi } from "../../protocol/routes/placement.ts";
import { requireScope, seenNodes, sees } from "../auth/caller.ts";
import { parseInput } from "../http/input.ts";
import { route } from "../http/route.ts";
import type { Module } from "../hub.ts";
import { fenceNode } from "../placement/fence.ts";
import { DEFAULT_ENV } from "../placement/settings.ts";
import { envLock, findNode, requireNode } from "../store/lookup.ts";
import { addEnvironment, labelNode, revokeNode } from "./nodes.ts";
import { flushPresence, watchPresence } from "./presence.ts";
import { removeEnvRoutes } from "./remove-env.ts";

const addEnv = route(fleetApi.addEnv, ({ hub, actor, body: { env_id, production } }) =>
  hub.write(envLock(env_id), async (tx) => {
    const before = await tx.db.selectFrom("environments").selectAll().where("env_id", "=", env_id).executeTakeFirst();
    if (!before) await addEnvironment(tx, env_id, production, actor);
    else if (before.production !== Number(production)) {
      throw new Failure("CONFLICT", `${env_id} exists already, and is ${production ? "not " : ""}production.`, {
        remedy: "That cannot change, because its nodes hold it in their config. Add another environment.",
      });
    }
    return { env_id, production };
  }),
);

const listEnvs = route(fleetApi.listEnvs, async ({ hub, caller }) => {
  const envs = await hub.db.selectFrom("environments").select(["env_id", "production"]).orderBy("env_id").execute();
  const nodes = await hub.db
    .selectFrom("nodes")
    .select(["node_id", "env_id"])
    .where("revoked_at", "is", null)
    .execute();
  const isVisible = await seenNodes(hub.db, caller);
  return {
    envs: envs
      .filter(({ env_id }) => sees(caller, env_id))
      .map(({ env_id, production }) => ({
        env_id,
        production: production === 1,
        nodes: nodes.filter((node) => node.env_id === env_id && isVisible(node)).length,
      })),
  };
});

const label = route(fleetApi.labelNode, async ({ hub, caller, actor, params, body }) => {
  const { env_id } = await requireNode(hub.db, params.node);
  requireScope(caller, env_id);
  return hub.write(envLock(env_id), async (tx) => {
    const node = await requireNode(tx.db, params.node, env_id);
    const all = Object.entries<string>({ ...JSON.parse(node.labels), ...body.set });
    const kept = Object.fromEntries(all.filter(([key]) => !body.unset.includes(key)));
    const labels = parseInput(labelNodeSchema.shape.set, kept, "node's set of labels");
    await labelNode(tx, node, labels, actor);
    return labels;
  });
});

const revoke = route(fleetApi.revokeNode, async ({ hub, caller, actor, params }) => {
  requireScope(caller, (await requireNode(hub.db, params.node)).env_id);
  await hub.write([], (tx) => revokeNode(tx, params.node, actor));
});

const fence = route(placementApi.fence, async ({ hub, caller, actor, params, query, body }) => {
  const envId = query.env ?? (await findNode(hub.db, params.node))?.env_id ?? DEFAULT_ENV;
  requireScope(caller, envId);
  return fenceNode(hub, { envId, actor }, params.node, body, (tx) => revokeNode(tx, params.node, actor));
});

export const nodesModule: Module = {
  routes: [addEnv, listEnvs, ...removeEnvRoutes, label, revoke, fence],
  start: async (hub) => watchPresence(hub),
  stop: flushPresence,
};
