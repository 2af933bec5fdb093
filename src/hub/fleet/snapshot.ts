import { type NodeStackView, type NodeView, STACK_STATES, type StackState } from "../../protocol/fleet.ts";
import { inScope, type OperatorCaller } from "../auth/caller.ts";
import { type Hub, perHub } from "../hub.ts";
import { nodeStackViews, nodeViews } from "./views.ts";

export type Cell = Pick<NodeStackView, "stack" | "state" | "code" | "running_sha">;

export interface NodeStanding {
  readonly node: NodeView;
  readonly cells: readonly Cell[];
}

/** A large fleet's snapshot is kept for longer, so that watchers take a fixed share of the hub's time. */
const KEEP_MS_PER_THOUSAND_ROWS = 150;

const keptOf = perHub((): { snapshot?: Promise<NodeStanding[]>; untilMs: number } => ({ untilMs: 0 }));

/** The nodes that are not revoked, and their stacks, as far as the caller may see. All callers share one reading. */
export async function fleetSnapshot(hub: Hub, caller: OperatorCaller): Promise<NodeStanding[]> {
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

async function read(hub: Hub): Promise<NodeStanding[]> {
  const nodes = (await nodeViews(hub, {})).filter(({ state }) => state !== "revoked");
  const byId = new Map(nodes.map((node) => [node.node_id, { node, cells: [] as Cell[] }]));
  for (const view of await nodeStackViews(hub, nodes, {})) {
    const { stack, code, running_sha } = view;
    byId.get(view.node_id)?.cells.push({ stack, state: presentState(view), code, running_sha });
  }
  return [...byId.values()];
}

/** What a silent node last said is no longer known to hold. */
function presentState({ state, online }: NodeStackView): StackState {
  return online || !["healthy", "local"].includes(state) ? state : "unknown";
}

/** The lower, the sooner an operator should look. */
export function calmOf(state: StackState): number {
  return STACK_STATES.indexOf(state);
}
