// What `publish --ship-images` asks of the hub.

import type { Manifest } from "../../bundle/manifest.ts";
import { layerApi } from "../../protocol/routes/layers.ts";
import { findBundle } from "../bundles/bundles.ts";
import { claimLayers, storeLayer } from "../bundles/layers.ts";
import { boundedBody } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { lastToRun, readPins } from "../reconcile/pins.ts";
import { openStack } from "../reconcile/stack.ts";
import { loadRevisions } from "../reconcile/stored-revisions.ts";
import { inEnv } from "../stacks/dry-run.ts";
import { requireEnv } from "../store/lookup.ts";

export const shippingRoutes: readonly Route[] = [
  route(layerApi.kept, ({ hub, params: { env, stack: name } }) =>
    inEnv(hub, env, true, async (tx) => {
      const stack = await openStack(tx, env, name);
      const id = lastToRun(stack);
      if (id) await loadRevisions(tx.db, stack, [id]);
      const revision = stack.revisions.get(id ?? 0);
      const bundle = revision && (await findBundle(tx.db, env, revision.sha));
      const { shipped = {} }: Partial<Manifest> = JSON.parse(bundle?.manifest ?? "{}");
      const pins = await readPins(tx.db, stack, revision ?? {});
      return { kept: Object.fromEntries(Object.entries(shipped).filter(([tag]) => pins[tag]?.kept === "data")) };
    }),
  ),
  route(layerApi.claim, ({ hub, caller, params: { env, stack }, body }) =>
    inEnv(hub, env, body.dry_run, async (tx) => ({
      missing: await claimLayers(tx, { envId: env, stack }, caller, body.digests),
    })),
  ),
  route(layerApi.upload, async ({ hub, params: { env, stack, digest }, query: { size }, request }) => {
    await requireEnv(hub.db, env);
    const body = boundedBody(request, hub.settings.limits.bundle_store_bytes);
    await storeLayer(hub, { envId: env, stack }, { digest, size }, body);
  }),
];
