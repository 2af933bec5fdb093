import { byCodePoint } from "../../core/canonical-json.ts";
import type { NodeView } from "../../protocol/fleet.ts";
import type { Grid, GridQuery } from "../../protocol/grid.ts";
import { type Cell, calmOf, type NodeStanding } from "./snapshot.ts";

const ROWS_PER_PAGE = 100;
const MAX_COLUMNS = 30;
const MAX_STACK_CHOICES = 1000;

export function gridOf(fleet: readonly NodeStanding[], query: GridQuery, now: number): Omit<Grid, "warnings"> {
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
        return cell ? { state: cell.state, code: cell.code, running_sha: cell.running_sha } : null;
      }),
    })),
  };
}

function narrow(fleet: readonly NodeStanding[], { q, stack }: GridQuery): readonly NodeStanding[] {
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

function calmOfNode({ node, cells }: NodeStanding): number {
  const own = calmOf(node.state === "offline" ? "unknown" : node.state === "new" ? "pending" : "healthy");
  return cells.reduce((least, { state }) => Math.min(least, calmOf(state)), own);
}

function cellsOf(fleet: readonly NodeStanding[]): Cell[] {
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
