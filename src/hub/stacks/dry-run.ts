import { someOf } from "../../core/text.ts";
import type { NodeView } from "../../protocol/fleet.ts";
import type { ChangeResult } from "../../protocol/operator.ts";
import type { NodeGroup, PreviewReply, PreviewRequest } from "../../protocol/preview.ts";
import { nodeStackViews, nodeViews } from "../fleet/views.ts";
import type { Hub } from "../hub.ts";
import { resolver } from "../reconcile/revision.ts";
import { readVars } from "../reconcile/vars.ts";
import { readStatus } from "../status/status.ts";
import { envLock, requireEnv, varNamesOf } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { unlessUndone } from "../store/undone.ts";

/** Runs a command under its environment's lock. */
export function inEnv<T>(
  hub: Hub,
  envId: string,
  dryRun: boolean | undefined,
  work: (tx: Tx) => Promise<T>,
): Promise<T> {
  const inExisting = (tx: Tx): Promise<T> => requireEnv(tx.db, envId).then(() => work(tx));
  return unlessUndone(hub, [envLock(envId)], inExisting, () => dryRun);
}

/** What the nodes that a publish would reach run now, for the CLI to compare the bundle with. */
export async function previewOf(hub: Hub, change: ChangeResult, request: PreviewRequest): Promise<PreviewReply> {
  const { env_id, stack, warnings } = change;
  const nodeIds = change.nodes.map(({ node_id }) => node_id);
  const nodes = await nodeViews(hub, { env_id });
  const states = new Map(
    (await nodeStackViews(hub, nodes, { env_id, stack })).map((view) => [view.node_id, view.state]),
  );
  const away = new Set(nodes.filter(({ state }) => state !== "online").map(({ node_id }) => node_id));
  const caveat = (words: string, applies: (nodeId: string) => boolean): string[] => {
    const found = nodeIds.filter(applies);
    return found.length > 0 ? [`${words}: ${someOf(found)}.`] : [];
  };
  const reached = new Set(nodeIds);
  return {
    groups: await groupsOf(
      hub.db,
      change,
      request,
      nodes.filter(({ node_id }) => reached.has(node_id)),
    ),
    warnings: [
      ...warnings,
      ...caveat("Offline, and to follow on contact", (id) => away.has(id)),
      ...caveat("Paused, and to follow when resumed", (id) => states.get(id) === "paused"),
      ...caveat("Handed back, and left alone until adopted", (id) => states.get(id) === "released"),
    ],
  };
}

async function groupsOf(
  db: Db,
  { env_id, stack }: ChangeResult,
  { sha, manifest }: PreviewRequest,
  nodes: readonly NodeView[],
): Promise<NodeGroup[]> {
  const rows = await db
    .selectFrom("node_stacks as o")
    .leftJoin("node_specs as a", (on) => on.onRef("a.node_id", "=", "o.node_id").onRef("a.stack", "=", "o.stack"))
    .leftJoin("applied_releases as r", (on) =>
      on.onRef("r.node_id", "=", "o.node_id").onRef("r.stack", "=", "o.stack").on("r.sha", "=", sha),
    )
    .select(["o.node_id", "o.status", "o.running_sha", "a.sha", "a.vars", "r.position"])
    .where((eb) => eb.and({ "o.env_id": env_id, "o.stack": stack }))
    .execute();
  const known = new Map(rows.map((row) => [row.node_id, row]));
  const namesBySha = new Map<string | null, readonly string[]>();
  for (const running of new Set(rows.map((row) => row.running_sha)))
    namesBySha.set(running, await varNamesOf(db, env_id, running ?? ""));
  const values = await readVars(db, env_id, [...new Set([manifest.vars, ...namesBySha.values()].flat())]);
  const resolve = resolver(values.filter((row) => ["", stack].includes(row.stack)));
  const varsOf = (nodeId: string, names: readonly string[] = []): Record<string, string> =>
    JSON.parse(JSON.stringify(Object.fromEntries(names.toSorted().map((name) => [name, resolve(nodeId, name)]))));

  const groups = new Map<string, NodeGroup>();
  for (const { node_id, host } of nodes) {
    const row = known.get(node_id);
    const running_sha = row?.running_sha ?? null;
    const { data, edited, kept_images } = readStatus(row?.status);
    const facts = {
      running_sha,
      running_vars:
        row?.vars && row.sha === running_sha ? JSON.parse(row.vars) : varsOf(node_id, namesBySha.get(running_sha)),
      vars: varsOf(node_id, manifest.vars),
      compose_version: host.compose_version ?? null,
      kept_images,
      ...(data?.length && { data }),
      edited,
      ...(row?.position && running_sha !== sha && { undoing: true }),
    };
    const key = JSON.stringify(facts);
    if (!groups.has(key)) groups.set(key, { nodes: [], ...facts });
    groups.get(key)?.nodes.push(node_id);
  }
  return [...groups.values()].sort((a, b) => b.nodes.length - a.nodes.length);
}
