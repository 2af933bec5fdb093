import { Failure } from "../../core/failure.ts";
import { encodeJoin } from "../../protocol/join.ts";
import { labelNodeSchema } from "../../protocol/operator.ts";
import { fleetApi } from "../../protocol/routes/fleet.ts";
import { inScope, nodeFilter, requireScope } from "../auth/caller.ts";
import { parseInput } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { installLine } from "../install/kit.ts";
import { envLock, findNode, requireNode } from "../stacks/lookup.ts";
import { addNode, labelNode, revokeNode } from "./nodes.ts";

const addEnv = route(fleetApi.addEnv, ({ hub, actor, body: { env_id, production } }) =>
  hub.write(envLock(env_id), async (tx) => {
    const before = await tx.db.selectFrom("environments").selectAll().where("env_id", "=", env_id).executeTakeFirst();
    const kind = (isProduction: boolean): string => (isProduction ? "production" : "not production");
    if (!before) {
      await tx.db
        .insertInto("environments")
        .values({ env_id, production: Number(production), created_at: tx.now })
        .execute();
      tx.event({ actor, envId: env_id, kind: "env.added", detail: `Added, as ${kind(production)}.` });
    } else if (before.production !== Number(production)) {
      throw new Failure("CONFLICT", `${env_id} exists already, and is ${kind(!production)}.`, {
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
  const isVisible = await nodeFilter(hub.db, caller);
  return {
    envs: envs
      .filter(({ env_id }) => inScope(caller, env_id))
      .map(({ env_id, production }) => ({
        env_id,
        production: production === 1,
        nodes: nodes.filter((node) => node.env_id === env_id && isVisible(node.node_id)).length,
      })),
  };
});

const add = route(fleetApi.addNode, async ({ hub, caller, actor, params, body }) => {
  requireScope(caller, (await findNode(hub.db, body.node_id))?.env_id);
  const join = await hub.write([], (tx) => addNode(hub, tx, params.env, body, actor));
  return { node_id: join.node_id, env_id: join.env_id, join: encodeJoin(join), install: installLine(join) };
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
  await hub.write([], (tx) => revokeNode(hub, tx, params.node, actor));
});

export const nodeRoutes: readonly Route[] = [addEnv, listEnvs, add, label, revoke];
