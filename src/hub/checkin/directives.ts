import type { Directive, StackStatus } from "../../protocol/checkin.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import { type AssignmentRow, type NodeStackRow, RETAINED, VOLUMES } from "../stacks/tables.ts";
import { hadData } from "./had-data.ts";
import { verdictOf } from "./verdict.ts";

export type Standing = Omit<AssignmentRow, "node_id" | "env_id" | "action" | "assigned_at" | "earlier_shas"> & {
  readonly frozen: number;
} & Pick<NodeStackRow, "status" | "verdict" | "verdict_generation" | "released_generation" | "accepted_loss">;

function bundleUrl(publicUrl: string, sha: string): string {
  return publicUrl + pathOf(agentApi.bundle, { params: { sha } });
}

/** What a node is told of one assignment, given what its check-in says of that stack. */
export function directiveFor(
  standing: Standing,
  status: StackStatus | undefined,
  publicUrl: string,
): Directive | undefined {
  const { stack: name, generation, sha, release_id } = standing;
  if (standing.released_generation !== null && generation <= standing.released_generation) return undefined;
  // Each object is written out: adding to a spread copy is many times slower, and every check-in comes here.
  const frozen = standing.frozen === 1;
  if (sha === null) {
    // Said only until it is done: whatever is started under that name later is not the hub's to stop or purge.
    // A crash can take the node's report, so while there is nothing to stop, the order stays to draw another.
    // An engine that cannot be asked may have something to stop.
    const mayHaveStartedSince = status?.generation === generation && status.containers?.length !== 0;
    const done = mayHaveStartedSince || verdictOf(standing, generation)?.result === "down";
    if (done) return { name, generation, frozen, action: "none" };
    const [purge, keep] = [standing.purge_volumes === VOLUMES.purge, standing.purge_volumes === VOLUMES.keep];
    return { name, generation, frozen, action: "down", purge_volumes: purge, ...(keep && { keep_volumes: true }) };
  }
  const vars = JSON.parse(standing.vars);
  // An agent that knows no generations leaves the field out; ours sends null for what the hub did not order.
  const done = status?.applied_sha === sha && (status.generation === undefined || status.generation === generation);
  const accept_loss = standing.accepted_loss ?? undefined;
  if (done) return { name, generation, frozen, desired_sha: sha, vars, accept_loss, action: "none" };
  return {
    name,
    generation,
    frozen,
    desired_sha: sha,
    vars,
    accept_loss,
    action: "apply",
    bundle_url: bundleUrl(publicUrl, sha),
    allow_rollback: standing.allow_rollback === 1,
    had_data: hadData(standing.status),
    published: standing.published ?? undefined,
    ...(standing.pull === 1 && { pull: true }),
    ...(standing.retained === RETAINED.kept && { retained: true, release_id }),
    ...(standing.retained === RETAINED.whole && { retained: true, release_id, retained_secrets: true }),
  };
}
