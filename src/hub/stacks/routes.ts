import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { inScope, nodeFilter, type OperatorCaller, requireReach, requireScope } from "../auth/caller.ts";
import { withinPrivilege } from "../auth/privilege.ts";
import { bundleReply, findBundle, storeBundle } from "../bundles/bundles.ts";
import { boundedBody } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { checkSecrets } from "../secrets/publish-check.ts";
import type { StackCall } from "./change.ts";
import { down, setFrozen } from "./down.ts";
import { envLock, requireEnv } from "./lookup.ts";
import { publish, refresh } from "./publish.ts";
import { rollback } from "./rollback.ts";
import { setVars } from "./vars.ts";

export function onStack<T>(
  { hub, caller, params }: { hub: Hub; caller: OperatorCaller; params: { env: string; stack: string } },
  work: (call: StackCall) => Promise<T>,
): Promise<T> {
  return hub.write(envLock(params.env), async (tx) => {
    await requireEnv(tx.db, params.env);
    const call = { hub, tx, caller, envId: params.env, stack: params.stack };
    return withinPrivilege(call, () => work(call));
  });
}

export const stackRoutes: readonly Route[] = [
  route(stackApi.upload, async ({ hub, actor, params: { env, stack, sha }, request }) => {
    await requireEnv(hub.db, env);
    const body = boundedBody(request, hub.settings.limits.bundle_bytes);
    await storeBundle(hub, { envId: env, stack, sha }, body, actor, Number(request.headers["content-length"]) || 0);
  }),
  route(stackApi.download, async ({ hub, params: { env, stack, sha } }) => {
    const bundle = await findBundle(hub.db, env, sha);
    if (bundle?.stack === stack) return bundleReply(hub, bundle);
    throw new Failure("NOT_FOUND", `The hub holds no such bundle of ${stack} for ${env}.`);
  }),
  route(stackApi.publish, async (call) => {
    const { hub, params, body } = call;
    const bundle = await findBundle(hub.db, params.env, body.sha);
    const entries = bundle?.stack === params.stack ? (JSON.parse(bundle.manifest) as Manifest).entries : [];
    const verdict = await checkSecrets(hub, params.env, entries);
    return onStack(call, (on) => publish(on, body).then(verdict));
  }),
  route(stackApi.rollback, (call) => onStack(call, (on) => rollback(on, call.body))),
  route(stackApi.refresh, (call) => onStack(call, (on) => refresh(on, call.body))),
  route(stackApi.down, (call) => onStack(call, (on) => down(on, call.body))),
  route(stackApi.freeze, (call) => onStack(call, (on) => setFrozen(on, true))),
  route(stackApi.unfreeze, (call) => onStack(call, (on) => setFrozen(on, false))),
  route(stackApi.setVars, async ({ hub, caller, params, body }) => {
    if (body.stack) requireScope(caller, params.env, body.stack);
    else requireReach(caller, "env");
    await requireEnv(hub.db, params.env);
    return hub.write(envLock(params.env), (tx) => setVars({ hub, tx, caller, envId: params.env }, body));
  }),
  route(stackApi.listVars, async ({ hub, caller, params }) => {
    await requireEnv(hub.db, params.env);
    const rows = await hub.db
      .selectFrom("vars")
      .selectAll()
      .where("env_id", "=", params.env)
      .orderBy("name")
      .orderBy("stack")
      .orderBy("node_id")
      .execute();
    const isVisible = await nodeFilter(hub.db, caller);
    const visible = rows.filter(
      ({ env_id, stack, node_id }) => inScope(caller, env_id, stack) && (stack || !node_id || isVisible(node_id)),
    );
    return {
      vars: visible.map(({ name, value, stack, node_id }) => ({
        name,
        value,
        stack: stack || null,
        node_id: node_id || null,
      })),
    };
  }),
];
