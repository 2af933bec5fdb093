import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { varListSchema, varsSetSchema } from "../../protocol/fleet.ts";
import {
  changeResultSchema,
  downSchema,
  publishSchema,
  refreshSchema,
  rollbackSchema,
  setVarsSchema,
} from "../../protocol/operator.ts";
import { inScope, type OperatorCaller, requireReach, requireScope } from "../auth/caller.ts";
import { withinPrivilege } from "../auth/privilege.ts";
import { nodeFilter } from "../auth/visible.ts";
import { bundleReply, findBundle, storeBundle } from "../bundles/bundles.ts";
import { boundedBody } from "../http/body.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { checkSecrets } from "../secrets/publish-check.ts";
import type { StackCall } from "./change.ts";
import { down, setFrozen } from "./down.ts";
import { envLock, requireEnv } from "./lookup.ts";
import { publish, refresh } from "./publish.ts";
import { rollback } from "./rollback.ts";
import { setVars } from "./vars.ts";

const STACK = "/v1/envs/:env/stacks/:stack";
const DEPLOYER = { role: "deployer" } as const;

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
  route({
    method: "PUT",
    path: `${STACK}/bundles/:sha`,
    summary: "Upload a bundle",
    access: DEPLOYER,
    consumes: "application/gzip",
    async handle({ hub, actor, params: { env, stack, sha }, request }) {
      await requireEnv(hub.db, env);
      const body = boundedBody(request, hub.settings.limits.bundle_bytes);
      await storeBundle(hub, { envId: env, stack, sha }, body, actor, Number(request.headers["content-length"]) || 0);
    },
  }),
  route({
    method: "GET",
    path: `${STACK}/bundles/:sha`,
    summary: "Download a bundle",
    access: DEPLOYER,
    produces: "application/gzip",
    async handle({ hub, params: { env, stack, sha } }) {
      const bundle = await findBundle(hub.db, env, sha);
      if (bundle?.stack === stack) return bundleReply(hub, bundle);
      throw new Failure("NOT_FOUND", `The hub holds no such bundle of ${stack} for ${env}.`);
    },
  }),
  route({
    method: "POST",
    path: `${STACK}/publish`,
    summary: "Have nodes run an uploaded bundle",
    access: DEPLOYER,
    body: publishSchema,
    reply: changeResultSchema,
    async handle(call) {
      const { hub, params, body } = call;
      const bundle = await findBundle(hub.db, params.env, body.sha);
      const entries = bundle?.stack === params.stack ? (JSON.parse(bundle.manifest) as Manifest).entries : [];
      const verdict = await checkSecrets(hub, params.env, entries);
      return onStack(call, (on) => publish(on, body).then(verdict));
    },
  }),
  route({
    method: "POST",
    path: `${STACK}/rollback`,
    summary: "Return nodes to an earlier release",
    access: DEPLOYER,
    body: rollbackSchema,
    reply: changeResultSchema,
    handle: (call) => onStack(call, (on) => rollback(on, call.body)),
  }),
  route({
    method: "POST",
    path: `${STACK}/refresh`,
    summary: "Have nodes read the stack's secrets again",
    access: DEPLOYER,
    body: refreshSchema,
    reply: changeResultSchema,
    handle: (call) => onStack(call, (on) => refresh(on, call.body)),
  }),
  route({
    method: "POST",
    path: `${STACK}/down`,
    summary: "Take a stack down",
    access: DEPLOYER,
    body: downSchema,
    reply: changeResultSchema,
    handle: (call) => onStack(call, (on) => down(on, call.body)),
  }),
  route({
    method: "POST",
    path: `${STACK}/freeze`,
    summary: "Block publishes, refreshes and changes to the stack's secrets and vars",
    access: DEPLOYER,
    handle: (call) => onStack(call, (on) => setFrozen(on, true)),
  }),
  route({
    method: "POST",
    path: `${STACK}/unfreeze`,
    summary: "End a freeze",
    access: DEPLOYER,
    handle: (call) => onStack(call, (on) => setFrozen(on, false)),
  }),
  route({
    method: "POST",
    path: "/v1/envs/:env/vars",
    summary: "Set or remove values for bundles' `vars`",
    access: DEPLOYER,
    body: setVarsSchema,
    reply: varsSetSchema,
    async handle({ hub, caller, params, body }) {
      if (body.stack) requireScope(caller, params.env, body.stack);
      else requireReach(caller, "env");
      await requireEnv(hub.db, params.env);
      return hub.write(envLock(params.env), (tx) => setVars({ hub, tx, caller, envId: params.env }, body));
    },
  }),
  route({
    method: "GET",
    path: "/v1/envs/:env/vars",
    summary: "List the values for bundles' `vars`",
    access: { role: "viewer" },
    reply: varListSchema,
    async handle({ hub, caller, params }) {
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
    },
  }),
];
