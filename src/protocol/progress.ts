import type { NodeStackView } from "./fleet.ts";
import type { ChangeResult } from "./operator.ts";

/** How far one node has got with one change. */
export interface NodeProgress {
  readonly node_id: string;
  readonly outcome: "done" | "failed" | "pending" | "offline";
  readonly state: NodeStackView["state"] | "superseded" | "revoked";
  readonly code: string | null;
  readonly detail: string;
  /** The step that it is in, or failed in. */
  readonly step?: string | null;
  /** The last lines of the container or job that failed. */
  readonly cause?: string | null;
  readonly running?: NodeStackView["running"];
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
    const { state, code, detail, running, online } = view;
    // An attempt at an earlier change says nothing of this one.
    const attempt = view.attempt?.generation === view.generation ? view.attempt : null;
    const cause = state === "failed" ? (view.attempt?.cause ?? null) : null;
    const told = { node_id, state, code, detail, running, step: attempt?.step ?? null, cause };
    // What runs on a silent node is unknown, but an answer that it gave before stands.
    const hasAnswered = !online && state === "unknown" && attempt?.state === "succeeded";
    if (state === (sha ? "healthy" : "down") || hasAnswered)
      return { ...told, outcome: "done", detail: hasAnswered ? "" : detail };
    if (state === "failed" || state === "released") return { ...told, outcome: "failed" };
    const doing = attempt?.state === "working" ? attempt.detail : "";
    return { ...told, detail: detail || doing, outcome: online ? "pending" : "offline" };
  });
}
