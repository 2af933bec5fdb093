import { type AssignmentRow, RETAINED, VOLUMES } from "../stacks/tables.ts";
import type { Observed } from "./observe.ts";
import type { MemberRow } from "./tables.ts";

/** What a node goes back to if the rollout stops: where it is, or where it was already heading. */
export function priorOf(seen: Observed): Pick<MemberRow, "prior_sha" | "prior_release_id"> {
  const { verdict, status } = seen;
  const assignment = isStartedByHand(seen) ? undefined : seen.assignment;
  // A node that has yet to leave a bad release, or to go down, must not have that release as its way back.
  if (assignment && (assignment.action === "down" || (assignment.retained !== RETAINED.no && !verdict))) {
    return { prior_sha: assignment.sha, prior_release_id: assignment.release_id };
  }
  // A report is newer than the check-in that led to it.
  if (verdict?.result === "applied") return { prior_sha: verdict.sha, prior_release_id: verdict.release_id ?? null };
  // The node may be applying its assignment this very moment, so silence does not show that it runs nothing.
  const sha = status?.applied_sha ?? (verdict ? null : assignment?.sha) ?? null;
  return { prior_sha: sha, prior_release_id: status?.applied_sha ? (status.release_id ?? null) : null };
}

/** The hub's last order was a `down` that is done, and `tugd apply` has started the stack since. */
function isStartedByHand({ verdict, status }: Observed): boolean {
  return verdict?.result === "down" && Boolean(status?.applied_sha) && !status?.generation;
}

/** The assignment that leaves a node just as it is. One that has failed there must not be tried again. */
export function earlierOf(seen: Observed): AssignmentRow | null {
  const { assignment, verdict, status } = seen;
  // The node's answer to a `down` may be overwritten meanwhile, and the order would then go out again.
  if (assignment?.action === "down" && verdict?.result === "down") {
    return isStartedByHand(seen) ? null : { ...assignment, purge_volumes: VOLUMES.keep };
  }
  if (assignment?.action !== "apply" || verdict?.result !== "failed") return assignment ?? null;
  if (!status?.applied_sha || !status.generation) return null;
  return {
    ...assignment,
    sha: status.applied_sha,
    generation: status.generation,
    retained: RETAINED.whole,
    release_id: status.release_id ?? null,
    published: 0,
    pull: 0,
  };
}
