import { byCodePoint } from "../../core/canonical-json.ts";
import { type NodeStackView, type NodeView, STACK_STATES, type StackState } from "../../protocol/fleet.ts";
import type { Wait } from "../../protocol/rules.ts";
import type { Hub } from "../hub.ts";
import { isOnline, seenAt } from "../nodes/presence.ts";
import type { Terms } from "../reconcile/desired.ts";
import type { SpecRow } from "../reconcile/tables.ts";
import { readStatus } from "../status/status.ts";
import type { NodeStackRow } from "../status/tables.ts";
import { hasGates, isAtGates, waitJudge } from "../waits.ts";
import { statusView } from "./state.ts";

/** Which rows to show. A key that is left out matches all. */
export interface Filter {
  readonly env_id?: string | undefined;
  readonly node_id?: string | undefined;
  readonly stack?: string | undefined;
}

export async function nodeViews(hub: Hub, { env_id, node_id }: Filter): Promise<NodeView[]> {
  const rows = await hub.db
    .selectFrom("nodes as n")
    .leftJoin("presence as p", "p.node_id", "n.node_id")
    .selectAll("n")
    .select(["p.seen_at", "p.free_bytes"])
    .where((eb) => eb.and({ "n.env_id": env_id, "n.node_id": node_id }))
    .execute();
  const views = rows.map((row): NodeView => {
    const seen_at = seenAt(hub, row.node_id, row.seen_at) ?? row.enrolled_at;
    const live = seen_at === null ? "new" : isOnline(hub, seen_at, row.host) ? "online" : "offline";
    return {
      node_id: row.node_id,
      env_id: row.env_id,
      labels: JSON.parse(row.labels),
      state: row.revoked_at === null ? live : "revoked",
      seen_at,
      agent_version: row.agent_version,
      host: { ...JSON.parse(row.host ?? "{}"), free_bytes: row.free_bytes },
    };
  });
  return views.sort((a, b) => byCodePoint(a.env_id, b.env_id) || byCodePoint(a.node_id, b.node_id));
}

/** Every stack that these nodes are assigned or say they have, the most troubling first. */
export async function nodeStackViews(hub: Hub, nodes: readonly NodeView[], filter: Filter): Promise<NodeStackView[]> {
  const { db } = hub;
  const frozen = await db.selectFrom("stacks").select(["env_id", "stack"]).where("frozen", "=", 1).execute();
  const frozenKeys = new Set(frozen.map((row) => `${row.env_id}/${row.stack}`));
  const pairs = new Map<string, { node_id: string; stack: string; spec?: SpecRow; observed?: NodeStackRow }>();
  for (const spec of await db
    .selectFrom("node_specs")
    .selectAll()
    .where((eb) => eb.and(filter))
    .execute()) {
    const { node_id, stack } = spec;
    pairs.set(`${node_id}/${stack}`, { node_id, stack, spec });
  }
  for (const observed of await db
    .selectFrom("node_stacks")
    .selectAll()
    .where((eb) => eb.and(filter))
    .execute()) {
    const { node_id, stack } = observed;
    pairs.set(`${node_id}/${stack}`, {
      node_id,
      stack,
      spec: pairs.get(`${node_id}/${stack}`)?.spec,
      observed,
    });
  }
  const nodesById = new Map(nodes.map((node) => [node.node_id, node]));
  const judge = waitJudge(hub, db);
  const waits = new Map<SpecRow | undefined, Wait | undefined>();
  const termsOf = new Map<string, Terms>();
  for (const { node_id: nodeId, stack, spec, observed } of pairs.values()) {
    if (!spec) continue;
    const terms: Terms = termsOf.get(spec.terms) ?? JSON.parse(spec.terms);
    termsOf.set(spec.terms, terms);
    if (!hasGates(terms) || !isAtGates(spec, readStatus(observed?.status))) continue;
    const { env_id: envId, generation, assigned_at: givenAt } = spec;
    const timezone = nodesById.get(nodeId)?.host.timezone;
    waits.set(spec, await judge({ envId, stack, nodeId, timezone, generation, givenAt, terms }));
  }
  const views = [...pairs.values()].flatMap(({ node_id, stack, spec, observed }): NodeStackView[] => {
    const node = nodesById.get(node_id);
    const status = readStatus(observed?.status);
    // Nobody stopped a revoked node's stacks.
    if (!node || (node.state === "revoked" && !status.running && !status.containers?.length)) return [];
    return [
      {
        node_id,
        env_id: node.env_id,
        stack,
        online: node.state === "online",
        revoked: node.state === "revoked",
        seen_at: node.seen_at,
        action: spec?.action ?? null,
        desired_sha: spec?.sha ?? null,
        generation: spec?.generation ?? null,
        frozen: frozenKeys.has(`${node.env_id}/${stack}`),
        ...statusView({
          node: node.state,
          spec: spec,
          status,
          wait: waits.get(spec),
          releasedAt: observed?.released_generation ?? null,
        }),
      },
    ];
  });
  return views.sort(
    (a, b) =>
      calmOfView(a) - calmOfView(b) ||
      byCodePoint(a.env_id, b.env_id) ||
      byCodePoint(a.stack, b.stack) ||
      byCodePoint(a.node_id, b.node_id),
  );
}

/** The lower, the sooner an operator should look. */
export function calmOf(state: StackState): number {
  return STACK_STATES.indexOf(state);
}

export function calmOfView({ state, online, seen_at, secrets_pending, running }: NodeStackView): number {
  // A failed deploy beside a release that is well can wait for the stacks that are down.
  if (running?.health === "unhealthy" && state !== "paused") return -1;
  if (!online && seen_at !== null && state !== "down") return Math.min(calmOf(state), calmOf("unknown"));
  return secrets_pending.length > 0 ? Math.min(calmOf(state), calmOf("pending")) : calmOf(state);
}
