import { byCodePoint } from "../../core/canonical-json.ts";
import type { NodeView } from "../../protocol/fleet.ts";
import type { Grid, GridCell, GridQuery } from "../../protocol/grid.ts";
import { inScope, type OperatorCaller } from "../auth/caller.ts";
import { type Hub, perHub } from "../hub.ts";
import { calmOf, nodeStackViews, nodeViews } from "./views.ts";

type Cell = GridCell & { readonly stack: string };

export interface NodeCells {
  readonly node: NodeView;
  readonly cells: readonly Cell[];
}

/** A large fleet's snapshot is kept for longer, so that watchers take a fixed share of the hub's time. */
const KEEP_MS_PER_THOUSAND_ROWS = 150;
const ROWS_PER_PAGE = 100;
const MAX_COLUMNS = 30;
const MAX_STACK_CHOICES = 1000;

const keptOf = perHub((): { snapshot?: Promise<NodeCells[]>; untilMs: number } => ({ untilMs: 0 }));

/** The nodes that are not revoked, and their stacks, as far as the caller may see. All callers share one reading. */
export async function fleetSnapshot(hub: Hub, caller: OperatorCaller): Promise<NodeCells[]> {
  const kept = keptOf(hub);
  if (!kept.snapshot || hub.clock.elapsed() >= kept.untilMs) {
    kept.untilMs = Number.POSITIVE_INFINITY;
    kept.snapshot = read(hub);
    kept.snapshot.then(
      (all) => {
        const rows = all.reduce((sum, { cells }) => sum + 1 + cells.length, 0);
        kept.untilMs = hub.clock.elapsed() + Math.floor(rows / 1000) * KEEP_MS_PER_THOUSAND_ROWS;
      },
      () => {
        kept.untilMs = 0;
      },
    );
  }
  const visible = (await kept.snapshot).filter(({ node }) => inScope(caller, node.env_id));
  if (caller.stacks.length === 0) return visible;
  return visible
    .map(({ node, cells }) => ({ node, cells: cells.filter(({ stack }) => inScope(caller, null, stack)) }))
    .filter(({ cells }) => cells.length > 0);
}

async function read(hub: Hub): Promise<NodeCells[]> {
  const nodes = (await nodeViews(hub, {})).filter(({ state }) => state !== "revoked");
  const byId = new Map(nodes.map((node) => [node.node_id, { node, cells: [] as Cell[] }]));
  for (const view of await nodeStackViews(hub, nodes, {})) {
    const { stack, state, code, running_sha, running, attempt, generation } = view;
    const isPresent = generation === null || attempt?.generation === generation || state === "waiting";
    const facts = { health: running?.health ?? null, attempt: isPresent ? (attempt?.state ?? null) : null };
    byId.get(view.node_id)?.cells.push({ stack, state, code, running_sha, ...facts });
  }
  return [...byId.values()];
}

export function gridOf(fleet: readonly NodeCells[], query: GridQuery, now: number): Omit<Grid, "warnings"> {
  const inEnv = fleet.filter(({ node }) => !query.env || node.env_id === query.env);
  const found = narrow(inEnv, query);
  const matching = found
    .filter(({ node, cells }) => !query.state || [node, ...cells].some(({ state }) => state === query.state))
    .map((standing) => ({ ...standing, calm: calmOfNode(standing) }))
    .sort((a, b) => a.calm - b.calm);
  const pages = Math.max(1, Math.ceil(matching.length / ROWS_PER_PAGE));
  const page = Math.min(query.page, pages);
  const shown = matching.slice((page - 1) * ROWS_PER_PAGE, page * ROWS_PER_PAGE);
  // Failures come first, where a narrow screen shows them. The other columns keep their places as states change.
  const rank = ({ state }: Cell): number => Number(state !== "failed");
  const wanted = stacksOf(cellsOf(shown).sort((a, b) => rank(a) - rank(b) || byCodePoint(a.stack, b.stack)));
  const columns = wanted.slice(0, MAX_COLUMNS);
  return {
    now,
    envs: [...new Set(fleet.map(({ node }) => node.env_id))],
    stacks: stacksOf(cellsOf(inEnv)).sort(byCodePoint).slice(0, MAX_STACK_CHOICES),
    node_counts: countStates(found.map(({ node }) => node)),
    stack_counts: countStates(cellsOf(found)),
    matching: matching.length,
    page,
    pages,
    columns,
    columns_left_out: wanted.length - columns.length,
    rows: shown.map(({ node: { node_id, env_id, labels, state, seen_at }, cells }) => ({
      ...{ node_id, env_id, labels, state, seen_at },
      cells: columns.map((column) => {
        const cell = cells.find(({ stack }) => stack === column);
        if (!cell) return null;
        const { stack: _, ...shown } = cell;
        return shown;
      }),
    })),
  };
}

function narrow(fleet: readonly NodeCells[], { q, stack }: GridQuery): readonly NodeCells[] {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const named = words.length > 0 ? fleet.filter(({ node }) => matches(node, words)) : fleet;
  if (!stack) return named;
  return named
    .map(({ node, cells }) => ({ node, cells: cells.filter((cell) => cell.stack === stack) }))
    .filter(({ cells }) => cells.length > 0);
}

function matches({ node_id, labels }: NodeView, words: readonly string[]): boolean {
  const text = [node_id, ...Object.entries(labels).map((pair) => pair.join("="))].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function calmOfNode({ node, cells }: NodeCells): number {
  const own = calmOf(node.state === "offline" ? "unknown" : node.state === "new" ? "pending" : "healthy");
  return cells.reduce((least, { state }) => Math.min(least, calmOf(state)), own);
}

function cellsOf(fleet: readonly NodeCells[]): Cell[] {
  return fleet.flatMap(({ cells }) => cells);
}

function stacksOf(cells: readonly Cell[]): string[] {
  return [...new Set(cells.map(({ stack }) => stack))];
}

function countStates(items: readonly { state: string }[]): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const { state } of items) counts[state] = (counts[state] ?? 0) + 1;
  return counts;
}
