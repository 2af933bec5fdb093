import type { NodeStackView } from "./fleet.ts";
import type { ChangeResult } from "./operator.ts";

/** How far one node has got with one change. */
export interface NodeProgress {
  readonly node_id: string;
  readonly outcome: "done" | "failed" | "pending" | "offline";
  readonly state: NodeStackView["state"] | "superseded" | "revoked";
  readonly code: string | null;
  readonly detail: string;
}

/**
 * Reads the hub's view of a stack as the progress of one change. A later generation counts only while it is of the
 * same bundle, as after a refresh: then its success is this change's too.
 */
export function progressOf(change: ChangeResult, views: readonly NodeStackView[]): NodeProgress[] {
  const byNode = new Map(views.map((view) => [view.node_id, view]));
  return change.nodes.map(({ node_id, sha }): NodeProgress => {
    const view = byNode.get(node_id);
    const lost = { node_id, outcome: "failed", code: null } as const;
    if (!view?.generation) return { ...lost, state: "revoked", detail: "It is no longer assigned the stack." };
    if (view.desired_sha !== sha || view.generation < (change.generation ?? 0)) {
      return { ...lost, state: "superseded", detail: `Generation ${view.generation} took this change's place.` };
    }
    const { state, code, detail } = view;
    const unfinished = view.online ? "pending" : "offline";
    const outcome =
      state === (sha ? "healthy" : "down")
        ? "done"
        : state === "failed" || state === "released"
          ? "failed"
          : unfinished;
    return { node_id, outcome, state, code, detail };
  });
}
