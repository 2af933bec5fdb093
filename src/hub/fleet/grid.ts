// Filters, orders and pages a reading of the fleet.
import { byCodePoint } from "../../core/canonical-json.ts";
import type { NodeView, StackSummary } from "../../protocol/fleet.ts";
import type { Grid, GridQuery } from "../../protocol/grid.ts";
import type { Cell, NodeCells, Reading } from "./reading.ts";
import { calmOf } from "./views.ts";

const ROWS_PER_PAGE = 100;
const MAX_COLUMNS = 30;
const MAX_STACK_CHOICES = 1000;
/** A small fleet is read by its stacks. In a large one, they must not push the nodes off the screen. */
const FIRST_SUMMARIES = { smallFleet: 12, small: 20, large: 5 };

export function gridOf(reading: Reading, query: GridQuery, now: number): Omit<Grid, "warnings"> {
  const isInEnv = ({ env_id }: { env_id: string }): boolean => !query.env || env_id === query.env;
  const inEnv = reading.nodes.filter(({ node }) => isInEnv(node));
  const found = narrow(inEnv, query);
  const matching = inOrder(
    found.filter((row) => isInState(row, query)),
    query,
  );
  const pages = Math.max(1, Math.ceil(matching.length / ROWS_PER_PAGE));
  const page = Math.min(query.page, pages);
  const shown = matching.slice((page - 1) * ROWS_PER_PAGE, page * ROWS_PER_PAGE);
  // What the filter asks for comes first, where a narrow screen shows it, and then failures. The other columns keep
  // their places as states change.
  const rank = (cell: Cell): number =>
    query.state && isCellInState(cell, query) ? 0 : cell.calm <= calmOf("failed") ? 1 : 2;
  const wanted = stacksOf(
    shown.flatMap(({ cells }) => cells).sort((a, b) => rank(a) - rank(b) || byCodePoint(a.stack, b.stack)),
  );
  const columns = wanted.slice(0, MAX_COLUMNS);
  const isChosen = (one: { env_id: string; stack: string }): boolean =>
    isInEnv(one) && (query.stack ?? one.stack) === one.stack;
  const stacks = stacksOn(found, reading.stacks.filter(isChosen), query);
  const summaries = stacksInState(stacks, matching, query);
  const { smallFleet, small, large } = FIRST_SUMMARIES;
  return {
    now,
    envs: [...new Set([...reading.nodes.map(({ node }) => node), ...reading.stacks].map(({ env_id }) => env_id))].sort(
      byCodePoint,
    ),
    stacks: stacksOf(reading.stacks.filter(isInEnv)).sort(byCodePoint).slice(0, MAX_STACK_CHOICES),
    node_count: reading.nodes.length,
    node_counts: countStates([found.map(({ node }) => node)]),
    stack_counts: countStates(found.map(({ cells }) => cells)),
    trouble: { nodes: found.filter(isNodeInTrouble).length, stacks: stacks.filter(({ trouble }) => trouble).length },
    rollouts: reading.rollouts.filter(isChosen),
    summaries: summaries.slice(0, query.summaries ?? (inEnv.length <= smallFleet ? small : large)),
    summaries_matching: summaries.length,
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
        const { stack: _, calm: __, ...shown } = cell;
        return shown;
      }),
    })),
  };
}

function narrow(fleet: readonly NodeCells[], { q, stack }: GridQuery): readonly NodeCells[] {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const named = words.length > 0 ? fleet.filter(({ node }) => words.every((word) => matches(node, word))) : fleet;
  if (!stack) return named;
  return named
    .map(({ node, cells }) => ({ node, cells: cells.filter((cell) => cell.stack === stack) }))
    .filter(({ cells }) => cells.length > 0);
}

/** `rack=r1` is that label and no other; `rack=` and `rack=r1*` are those that begin so. */
function matches({ node_id, labels }: NodeView, word: string): boolean {
  const pairs = Object.entries(labels).map((pair) => pair.join("=").toLowerCase());
  if (!word.includes("=")) return [node_id.toLowerCase(), ...pairs].some((text) => text.includes(word));
  if (/[=*]$/.test(word)) return pairs.some((pair) => pair.startsWith(word.replace(/\*$/, "")));
  // A space ends a word, so the first word of a value is enough.
  return pairs.some((pair) => pair === word || pair.startsWith(`${word} `));
}

function isNodeInTrouble({ node, cells }: NodeCells): boolean {
  return node.state === "offline" || cells.some(({ trouble }) => trouble);
}

function isCellInState(cell: Cell, { state }: GridQuery): boolean {
  return state === "trouble" ? cell.trouble : cell.state === state;
}

function isInState(row: NodeCells, query: GridQuery): boolean {
  if (query.state === "trouble") return isNodeInTrouble(row);
  return !query.state || row.node.state === query.state || row.cells.some((cell) => isCellInState(cell, query));
}

/** The node that was searched for by its whole name, and then the most troubling. */
function inOrder(rows: readonly NodeCells[], { q }: GridQuery): NodeCells[] {
  const calmOfNode = ({ node, cells }: NodeCells): number => {
    if (node.node_id === q.trim()) return Number.MIN_SAFE_INTEGER;
    const own = calmOf(node.state === "offline" ? "unknown" : node.state === "new" ? "pending" : "healthy");
    return cells.reduce((least, { calm }) => Math.min(least, calm), own);
  };
  return rows
    .map((row) => ({ row, calm: calmOfNode(row) }))
    .sort((a, b) => a.calm - b.calm)
    .map(({ row }) => row);
}

function having(
  stacks: readonly StackSummary[],
  rows: readonly NodeCells[],
  isWanted = (_: Cell, __: NodeView) => true,
): StackSummary[] {
  const keys = new Set(
    rows.flatMap(({ node, cells }) =>
      cells.filter((cell) => isWanted(cell, node)).map(({ stack }) => `${node.env_id}/${stack}`),
    ),
  );
  return stacks.filter(({ env_id, stack }) => keys.has(`${env_id}/${stack}`));
}

/** A search for nodes leaves the stacks that those have. */
function stacksOn(
  found: readonly NodeCells[],
  stacks: readonly StackSummary[],
  { q }: GridQuery,
): readonly StackSummary[] {
  return q.trim() ? having(stacks, found) : stacks;
}

function stacksInState(stacks: readonly StackSummary[], rows: readonly NodeCells[], query: GridQuery): StackSummary[] {
  const calm = ({ state }: StackSummary): number => calmOf(state ?? "down");
  const ordered = stacks.toSorted((a, b) => Number(b.trouble) - Number(a.trouble) || calm(a) - calm(b));
  if (query.state === "trouble") return ordered.filter(({ trouble }) => trouble);
  return query.state
    ? having(ordered, rows, (cell, node) => node.state === query.state || isCellInState(cell, query))
    : ordered;
}

function stacksOf(items: readonly { stack: string }[]): string[] {
  return [...new Set(items.map(({ stack }) => stack))];
}

function countStates(lists: readonly (readonly { state: string }[])[]): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const items of lists) for (const { state } of items) counts[state] = (counts[state] ?? 0) + 1;
  return counts;
}
