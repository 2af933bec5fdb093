import type { Manifest } from "../../bundle/manifest.ts";
import { Failure, messageOf } from "../../core/failure.ts";
import type { Conditions } from "../../protocol/operator.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { type OperatorCaller, requireReach, requireScope } from "../auth/caller.ts";
import { bundleReply, findBundle, storeBundle } from "../bundles/bundles.ts";
import { encryptOldBundles } from "../bundles/plain-archives.ts";
import { boundedBody } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub, Module } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { requireVersion } from "../reconcile/version.ts";
import { checkSecrets } from "../secrets/publish-check.ts";
import { requireEnv, requireManifest } from "../store/lookup.ts";
import type { StackCall } from "./change.ts";
import { down, setFrozen, up } from "./down.ts";
import { inEnv, previewOf } from "./dry-run.ts";
import { lossRoutes } from "./losses.ts";
import { PRUNE_EVERY_MS, prune } from "./prune.ts";
import { publish, refresh } from "./publish.ts";
import { restoreRoute } from "./restore-backup.ts";
import { restoreSnapshots } from "./restore-snapshots.ts";
import { retireRoutes } from "./retire.ts";
import { rollback } from "./rollback.ts";
import { listVars, setVars } from "./vars.ts";

interface Call {
  readonly hub: Hub;
  readonly caller: OperatorCaller;
  readonly params: { readonly env: string; readonly stack: string };
}

function onStack<T>(
  { hub, caller, params }: Call,
  work: (call: StackCall) => Promise<T>,
  { dry_run, if_version }: Conditions = {},
): Promise<T> {
  return inEnv(hub, params.env, dry_run, async (tx) => {
    await requireVersion(tx, params.env, params.stack, if_version);
    return work({ hub, tx, caller, envId: params.env, stack: params.stack });
  });
}

const stackRoutes: readonly Route[] = [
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
    return onStack(call, async (on) =>
      verdict(await publish(on, body, await requireManifest(on.tx.db, on.envId, body.sha))),
    );
  }),
  route(stackApi.preview, async (call) => {
    const { hub, params, body } = call;
    const verdict = await checkSecrets(hub, params.env, body.manifest.entries);
    const change = await onStack(call, (on) => publish(on, body, body.manifest), { dry_run: true });
    return verdict(await previewOf(hub, change, body));
  }),
  route(stackApi.rollback, (call) => onStack(call, (on) => rollback(on, call.body), call.body)),
  route(stackApi.restoreSnapshots, (call) => onStack(call, (on) => restoreSnapshots(on, call.body), call.body)),
  route(stackApi.refresh, (call) => onStack(call, (on) => refresh(on, call.body), call.body)),
  route(stackApi.down, (call) => onStack(call, (on) => down(on, call.body), call.body)),
  route(stackApi.up, (call) => onStack(call, (on) => up(on, call.body), call.body)),
  route(stackApi.freeze, (call) => onStack(call, (on) => setFrozen(on, true), call.body)),
  route(stackApi.unfreeze, (call) => onStack(call, (on) => setFrozen(on, false), call.body)),
  route(stackApi.setVars, async ({ hub, caller, params, body }) => {
    if (body.stack) requireScope(caller, params.env, body.stack);
    else requireReach(caller, "env");
    if (body.if_version !== undefined && !body.stack)
      throw new Failure("INPUT_INVALID", "`if_version` is a stack's version, so it needs `stack`.");
    return inEnv(hub, params.env, body.dry_run, async (tx) => {
      await requireVersion(tx, params.env, body.stack ?? "", body.if_version);
      return setVars({ hub, tx, caller, envId: params.env }, body);
    });
  }),
  route(stackApi.listVars, async ({ hub, caller, params }) => {
    await requireEnv(hub.db, params.env);
    return listVars(hub.db, caller, params.env);
  }),
];

export const stacksModule: Module = {
  routes: [...stackRoutes, ...lossRoutes, ...retireRoutes, restoreRoute],
  async start(hub) {
    await encryptOldBundles(hub, (await keyringOf(hub)).data, hub.log);
    // The only hub on its file: an upload that is unfinished now was cut off, and may be what has filled the disk.
    if (hub.room) await prune(hub, 0).catch((error) => hub.log.warn(`Pruning failed: ${messageOf(error)}`));
    hub.every("Pruning", { pauseMs: PRUNE_EVERY_MS }, () => prune(hub));
  },
};
