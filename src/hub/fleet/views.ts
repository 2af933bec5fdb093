import { byCodePoint } from "../../core/canonical-json.ts";
import { VERSION } from "../../core/version.ts";
import { isOlder } from "../../platform/versions.ts";
import { type NodeStackView, type NodeView, STACK_STATES, type StackState } from "../../protocol/fleet.ts";
import type { Wait } from "../../protocol/rules.ts";
import type { Hub } from "../hub.ts";
import { isOnline, seenAt } from "../nodes/presence.ts";
import type { Terms } from "../reconcile/desired.ts";
import type { SpecRow } from "../reconcile/tables.ts";
import { readStatus } from "../status/status.ts";
import type { NodeStackRow } from "../status/tables.ts";
import type { Db } from "../store/transaction.ts";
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
      behind: row.revoked_at === null && row.agent_version !== VERSION && isOlder(row.agent_version ?? "", VERSION),
      host: { ...JSON.parse(row.host ?? "{}"), free_bytes: row.free_bytes },
    };
  });
  return views.sort((a, b) => byCodePoint(a.env_id, b.env_id) || byCodePoint(a.node_id, b.node_id));
}

/** One stack on one node: its spec, what the node has said of it, or both. */
interface Pair extends Pick<NodeStackRow, "node_id" | "stack"> {
  readonly status: string | null;
  readonly released_generation: number | null;
  readonly terms: string | null;
}
type Assigned = Pair & Pick<SpecRow, "action" | "sha" | "generation" | "named" | "assigned_at" | "terms">;

const isAssigned = (pair: Pair): pair is Assigned => pair.terms !== null;

/** A large fleet's reading takes as long as it has values, so this asks for none that a view does not need. */
async function readPairs(db: Db, { env_id, node_id, stack }: Filter): Promise<Pair[]> {
  const columns = [
    "s.action",
    "s.sha",
    "s.generation",
    "s.named",
    "s.assigned_at",
    "s.terms",
    "o.status",
    "o.released_generation",
  ] as const;
  const assigned = db
    .selectFrom("node_specs as s")
    .leftJoin("node_stacks as o", (on) => on.onRef("o.node_id", "=", "s.node_id").onRef("o.stack", "=", "s.stack"))
    .select(columns)
    .select(["s.node_id", "s.stack"])
    .where((eb) => eb.and({ "s.env_id": env_id, "s.node_id": node_id, "s.stack": stack }));
  const local = db
    .selectFrom("node_stacks as o")
    .leftJoin("node_specs as s", (on) => on.onRef("o.node_id", "=", "s.node_id").onRef("o.stack", "=", "s.stack"))
    .select(columns)
    .select(["o.node_id", "o.stack"])
    .where((eb) => eb.and({ "o.env_id": env_id, "o.node_id": node_id, "o.stack": stack }))
    .where("s.node_id", "is", null);
  return local.$castTo<Pair>().unionAll(assigned.$castTo<Pair>()).execute();
}

/** Every stack that these nodes are assigned or say they have, the most troubling first. */
export async function nodeStackViews(hub: Hub, nodes: readonly NodeView[], filter: Filter): Promise<NodeStackView[]> {
  const { db } = hub;
  const frozen = await db.selectFrom("stacks").select(["env_id", "stack"]).where("frozen", "=", 1).execute();
  const frozenKeys = new Set(frozen.map((row) => `${row.env_id}/${row.stack}`));
  const pairsOf = new Map(nodes.map(({ node_id }) => [node_id, [] as Pair[]]));
  for (const pair of await readPairs(db, filter)) pairsOf.get(pair.node_id)?.push(pair);
  const judge = waitJudge(hub, db);
  const termsOf = new Map<string, Terms>();
  const views: NodeStackView[] = [];
  for (const node of nodes) {
    const { node_id, env_id } = node;
    for (const pair of pairsOf.get(node_id) ?? []) {
      const { stack } = pair;
      const spec = isAssigned(pair) ? pair : undefined;
      const status = readStatus(pair.status);
      // Nobody stopped a revoked node's stacks.
      if (node.state === "revoked" && !status.running && !status.containers?.length) continue;
      let wait: Wait | undefined;
      if (spec && isAtGates(spec, status)) {
        const terms: Terms = termsOf.get(spec.terms) ?? JSON.parse(spec.terms);
        termsOf.set(spec.terms, terms);
        const [{ timezone }, { generation, assigned_at: givenAt }] = [node.host, spec];
        if (hasGates(terms))
          wait = await judge({ envId: env_id, stack, nodeId: node_id, timezone, generation, givenAt, terms });
      }
      const told = statusView({ node: node.state, spec, status, wait, releasedAt: pair.released_generation });
      views.push({
        node_id,
        env_id,
        stack,
        online: node.state === "online",
        revoked: node.state === "revoked",
        seen_at: node.seen_at,
        action: spec?.action ?? null,
        desired_sha: spec?.sha ?? null,
        generation: spec?.generation ?? null,
        frozen: frozenKeys.has(`${env_id}/${stack}`),
        ...told,
      });
    }
  }
  return inOrder(views);
}

/** By calm, environment and stack. Within those they keep the order of their nodes. */
function inOrder(views: readonly NodeStackView[]): NodeStackView[] {
  const groups = new Map<string, { calm: number; env: string; stack: string; own: NodeStackView[] }>();
  for (const view of views) {
    const [calm, env, stack] = [calmOfView(view), view.env_id, view.stack];
    const key = `${calm}/${env}/${stack}`;
    if (!groups.get(key)?.own.push(view)) groups.set(key, { calm, env, stack, own: [view] });
  }
  return [...groups.values()]
    .sort((a, b) => a.calm - b.calm || byCodePoint(a.env, b.env) || byCodePoint(a.stack, b.stack))
    .flatMap(({ own }) => own);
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
