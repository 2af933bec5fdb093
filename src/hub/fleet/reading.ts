// One reading of the whole fleet, which the grid and the metrics share among all their callers.
import type { NodeStackView, NodeView, StackSummary } from "../../protocol/fleet.ts";
import type { GridCell } from "../../protocol/grid.ts";
import type { RolloutSummary } from "../../protocol/rollouts/operator.ts";
import { isTrouble } from "../../protocol/standing.ts";
import { type OperatorCaller, rightsOf, sees, viewerIn } from "../auth/caller.ts";
import { type Hub, perHub } from "../hub.ts";
import { unfinishedRollouts } from "../rollouts/latest.ts";
import { stackSummaries } from "./summaries.ts";
import { calmOf, calmOfView, nodeStackViews, nodeViews } from "./views.ts";

export type Cell = GridCell & { readonly stack: string; readonly calm: number };

export interface NodeCells {
  readonly node: NodeView;
  readonly cells: readonly Cell[];
}

export interface Reading {
  /** A revoked node is there for as long as something may run on it. */
  readonly nodes: readonly NodeCells[];
  readonly stacks: readonly StackSummary[];
  readonly rollouts: readonly RolloutSummary[];
}

/** A large fleet's reading is kept for longer, so that watchers take a fixed share of the hub's time. */
export function keepMsFor(rows: number): number {
  return Math.floor(rows / 1000) * 150;
}

const keptOf = perHub((): { reading?: Promise<Reading>; untilMs: number } => ({ untilMs: 0 }));

/** As far as the caller may see. */
export async function readFleet(hub: Hub, caller: OperatorCaller): Promise<Reading> {
  const { nodes, stacks, rollouts } = await sharedReading(hub);
  const isSeen = ({ env_id, stack }: { env_id: string; stack: string }): boolean => sees(caller, env_id, stack);
  return { nodes: visibleTo(caller, nodes), stacks: stacks.filter(isSeen), rollouts: rollouts.filter(isSeen) };
}

function visibleTo(caller: OperatorCaller, nodes: readonly NodeCells[]): NodeCells[] {
  const visible = nodes.filter(({ node }) => sees(caller, node.env_id));
  if (rightsOf(caller).every(({ stacks }) => stacks.length === 0)) return visible;
  return visible
    .map(({ node, cells }) => ({ node, cells: cells.filter(({ stack }) => sees(caller, node.env_id, stack)) }))
    .filter(({ node, cells }) => cells.length > 0 || viewerIn(caller, node.env_id)?.stacks.length === 0);
}

function sharedReading(hub: Hub): Promise<Reading> {
  const kept = keptOf(hub);
  if (!kept.reading || hub.clock.elapsed() >= kept.untilMs) {
    kept.untilMs = Number.POSITIVE_INFINITY;
    kept.reading = read(hub);
    kept.reading.then(
      ({ nodes }) => {
        const rows = nodes.reduce((sum, { cells }) => sum + 1 + cells.length, 0);
        kept.untilMs = hub.clock.elapsed() + keepMsFor(rows);
      },
      () => {
        kept.untilMs = 0;
      },
    );
  }
  return kept.reading;
}

async function read(hub: Hub): Promise<Reading> {
  const all = await nodeViews(hub, {});
  const views = await nodeStackViews(hub, all, {});
  const byId = new Map(all.map((node) => [node.node_id, { node, cells: [] as Cell[] }]));
  const now = hub.clock.now();
  for (const view of views) byId.get(view.node_id)?.cells.push(cellOf(now, view));
  const nodes = [...byId.values()].filter(({ node, cells }) => node.state !== "revoked" || cells.length > 0);
  const rollouts = await unfinishedRollouts(hub.db);
  return { nodes, rollouts, stacks: await stackSummaries(hub, views, rollouts) };
}

function cellOf(now: number, view: NodeStackView): Cell {
  const { stack, state, code, running_sha, running, generation } = view;
  const isPresent = generation === null || view.attempt?.generation === generation || state === "waiting";
  const attempt = isPresent ? (view.attempt?.state ?? null) : null;
  const trouble = isTrouble(now, view);
  const calm = Math.min(calmOfView(view), calmOf(trouble ? "stopped" : "down"));
  return { stack, state, code, running_sha, health: running?.health ?? null, attempt, trouble, calm };
}
