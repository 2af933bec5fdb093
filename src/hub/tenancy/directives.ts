import type { Directive, StackStatus } from "../../protocol/tenancy.ts";
import type { AssignmentRow, NodeStackRow } from "./tables.ts";
import { verdictOf } from "./verdict.ts";

export type Standing = AssignmentRow & { readonly frozen: number } & Pick<
    NodeStackRow,
    "verdict" | "verdict_generation" | "released_generation"
  >;

function bundleUrl(publicUrl: string, sha: string): string {
  return `${publicUrl}/v1/agent/bundles/${sha}`;
}

/** What a node is told of one assignment, given what its check-in says of that stack. */
export function directiveFor(
  standing: Standing,
  status: StackStatus | undefined,
  publicUrl: string,
): Directive | undefined {
  const { stack: name, generation, sha } = standing;
  if (standing.released_generation !== null && generation <= standing.released_generation) return undefined;
  const always = { name, generation, frozen: standing.frozen === 1 };
  if (sha === null) {
    // Said only until it is done: whatever is started under that name later is not the hub's to stop or purge.
    // A crash can take the node's report, so while there is nothing to stop, the order stays to draw another.
    const startedSince = status?.generation === generation && status.containers?.length !== 0;
    const done = startedSince || verdictOf(standing, generation)?.result === "down";
    return done
      ? { ...always, action: "none" }
      : { ...always, action: "down", purge_volumes: standing.purge_volumes === 1 };
  }
  const wanted = { ...always, desired_sha: sha, vars: JSON.parse(standing.vars) };
  // An agent that knows no generations leaves the field out; ours sends null for what the hub did not order.
  const done = status?.applied_sha === sha && (status.generation === undefined || status.generation === generation);
  if (done) return { ...wanted, action: "none" };
  return {
    ...wanted,
    action: "apply",
    bundle_url: bundleUrl(publicUrl, sha),
    allow_rollback: standing.allow_rollback === 1,
    ...(standing.retained === 1 && { retained: true, release_id: standing.release_id }),
  };
}
