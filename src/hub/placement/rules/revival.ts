import type { Failure } from "../../../core/failure.ts";
import type { Pinned } from "../../../protocol/placement/authority.ts";
import { isOwner, isRegistered, ownersOf } from "../../../protocol/placement/ownership.ts";
import { refusal } from "../../../protocol/placement/refusals.ts";
import { isFenced, type PlacementState, type ProbeResult, type Report, type Revivable } from "./state.ts";

// What starts outside placement has a restart policy of its own, so an engine may revive it at boot. A mark is made
// no later than the start is allowed, for the node may never be heard again, and only its word or the operator's ends it.

type Subject = Pick<Revivable, "service" | "node">;

function keyOf({ service, node }: Subject): string {
  return `${service} ${node}`;
}

function without(stored: PlacementState, ended: (mark: Revivable) => boolean): PlacementState {
  const revivable = stored.revivable.filter((mark) => !ended(mark));
  return revivable.length === stored.revivable.length ? stored : { ...stored, revivable };
}

/** Replaces earlier marks, so that no report from before this placement state can end these. */
export function mark(stored: PlacementState, subjects: readonly Subject[]): PlacementState {
  if (subjects.length === 0) return stored;
  const since = { revision: stored.plan.revision, granted: stored.granted };
  const marks = new Map(stored.revivable.map((earlier) => [keyOf(earlier), earlier]));
  for (const { service, node } of subjects) marks.set(keyOf({ service, node }), { service, node, ...since });
  return { ...stored, revivable: [...marks.values()] };
}

export function hasMarks(stored: PlacementState, node: string): boolean {
  return stored.revivable.some((marked) => marked.node === node);
}

export function dropMarks(stored: PlacementState, node: string): PlacementState {
  return without(stored, (marked) => marked.node === node);
}

/** A report proves nothing about a placement, or a start, that came after the listing on which it was made. */
export function pin(stored: PlacementState, pinned: Pinned): PlacementState {
  return without(
    stored,
    ({ revision, granted = 0, ...marked }) =>
      keyOf(marked) === keyOf(pinned) && revision <= pinned.revision && granted <= (pinned.granted ?? 0),
  );
}

/** `running: false` is also the node's word that its engine would start nothing. */
export function dropStopped(stored: PlacementState, probeResults: readonly ProbeResult[]): PlacementState {
  const stopped = probeResults.filter((seen) => "state" in seen && !seen.state.running && !seen.state.busy);
  const keys = new Set(stopped.map(keyOf));
  return without(stored, (marked) => keys.has(keyOf(marked)));
}

/** Those of a node's reports that tell of a start for which it did not hold to the plan. */
export function unenforced({ plan }: PlacementState, reports: readonly Report[]): Report[] {
  return reports.filter(({ service, node }) => !ownersOf(plan, service) || !isRegistered(plan, node));
}

/** A fence says that the node is off, not that its engine will leave the stack alone at the next boot. */
export function revivalRefusal(
  stored: PlacementState,
  plan: PlacementState["plan"],
  service: string,
): Failure | undefined {
  const node = stored.revivable.find(
    (marked) => marked.service === service && isFenced(stored, marked.node) && !isOwner(plan, service, marked.node),
  )?.node;
  if (node === undefined) return undefined;
  return refusal(
    `Node ${node} is fenced, but never reported changing the restart policy of ${service}, so its engine would start it at boot.`,
    `Enrol it again or, if its engine will never start again, run \`tugd node fence ${node} --destroyed --reason …\`.`,
  );
}
