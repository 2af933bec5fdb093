import { someOf } from "../../core/text.ts";
import type { NodeStackView, NodeView } from "../../protocol/fleet.ts";
import type { NodeGroup, PreviewReply, PreviewRequest } from "../../protocol/preview.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import type { Area, Change } from "../area.ts";
import { statusesOf } from "../checkin/status.ts";
import { nodeStackViews, nodeViews } from "../fleet/views.ts";
import { route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { assignmentsOf } from "../reconcile/assign.ts";
import { checkSecrets } from "../secrets/publish-check.ts";
import { type StackCall, takeChange } from "./change.ts";
import { dataFacts } from "./data-facts.ts";
import { varNamesOf } from "./lookup.ts";
import { planPublish } from "./publish.ts";
import { varsResolver } from "./resolve-vars.ts";
import { onStack } from "./routes.ts";

/** Thrown to carry the result out of a transaction, which that rolls back. */
class Rehearsed {
  constructor(
    readonly change: Change,
    readonly warnings: readonly string[],
  ) {}
}

/** Goes as far as starting the rollout, whose refusals are the publish's too. */
async function rehearse(call: StackCall, { manifest, ...request }: PreviewRequest): Promise<never> {
  const { change, warnings } = await planPublish(call, request, manifest);
  await takeChange(call.hub, call.tx, change);
  throw new Rehearsed(change, warnings);
}

async function describe(hub: Hub, { change, warnings }: Rehearsed, names: readonly string[]): Promise<PreviewReply> {
  const { envId: env_id, stack, nodeIds } = change;
  const nodes = await nodeViews(hub, { env_id });
  const views = new Map((await nodeStackViews(hub, nodes, { env_id, stack })).map((view) => [view.node_id, view]));
  const away = new Set(nodes.filter(({ state }) => state !== "online").map(({ node_id }) => node_id));
  const caveat = (words: string, applies: (nodeId: string) => boolean): string[] => {
    const found = nodeIds.filter(applies);
    return found.length > 0 ? [`${words}: ${someOf(found)}.`] : [];
  };
  return {
    groups: await groupsOf(hub, change, views, names, nodes),
    warnings: [
      ...warnings,
      ...caveat("Offline, and to follow on contact", (id) => away.has(id)),
      ...caveat("Paused, and to follow when resumed", (id) => views.get(id)?.state === "paused"),
      ...caveat("Handed back, and left alone until adopted", (id) => views.get(id)?.state === "released"),
    ],
  };
}

async function groupsOf(
  { db }: Hub,
  { envId, stack, nodeIds, sha }: Change,
  views: ReadonlyMap<string, NodeStackView>,
  names: readonly string[],
  nodes: readonly NodeView[],
): Promise<NodeGroup[]> {
  const versions = new Map(nodes.map(({ node_id, host }) => [node_id, host.compose_version]));
  const varsOf = varsResolver(await db.selectFrom("vars").selectAll().where("env_id", "=", envId).execute(), stack);
  const assigned = new Map((await assignmentsOf(db, envId, stack)).map((row) => [row.node_id, row]));
  const statuses = await statusesOf(db, envId, stack);
  const namesBySha = new Map<string | null, readonly string[]>([[null, []]]);
  const dataOf = await dataFacts(db, envId, stack, sha ?? "");
  const groups = new Map<string, NodeGroup>();
  for (const nodeId of nodeIds) {
    const running_sha = views.get(nodeId)?.running_sha ?? null;
    if (!namesBySha.has(running_sha)) namesBySha.set(running_sha, await varNamesOf(db, envId, running_sha ?? ""));
    const assignment = assigned.get(nodeId);
    const running_vars =
      assignment?.sha === running_sha ? JSON.parse(assignment.vars) : varsOf(nodeId, namesBySha.get(running_sha) ?? []);
    const facts = {
      running_sha,
      running_vars,
      vars: varsOf(nodeId, names),
      compose_version: versions.get(nodeId) ?? null,
      kept_images: statuses.get(nodeId)?.kept_images,
      ...dataOf.get(nodeId),
    };
    const key = JSON.stringify(facts);
    if (!groups.has(key)) groups.set(key, { nodes: [], ...facts });
    groups.get(key)?.nodes.push(nodeId);
  }
  return [...groups.values()].sort((a, b) => b.nodes.length - a.nodes.length);
}

const preview = route(stackApi.preview, async (call) => {
  const verdict = await checkSecrets(call.hub, call.params.env, call.body.manifest.entries);
  const reply = await onStack(call, (on) => rehearse(on, call.body)).catch((thrown: unknown) => {
    if (thrown instanceof Rehearsed) return describe(call.hub, thrown, call.body.manifest.vars);
    throw thrown;
  });
  return verdict(reply);
});

export const previewArea: Area = { routes: [preview] };
