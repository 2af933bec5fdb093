import { hasEnded, provenRelease } from "../checkin/status.ts";
import { type AssignmentRow, RETAINED, VOLUMES } from "../stacks/tables.ts";
import type { Observed } from "./observe.ts";
import type { MemberRow } from "./tables.ts";

/** What a node goes back to if the rollout stops: where it is, or where it was already heading. */
export function priorOf(seen: Observed): Pick<MemberRow, "prior_sha" | "prior_release_id"> {
  const ended = hasEnded(seen.attempt);
  const assignment = isStartedByHand(seen) ? undefined : seen.assignment;
  // A node that has yet to leave a bad release, or to go down, must not have that release as its way back.
  if (assignment && (assignment.action === "down" || (assignment.retained !== RETAINED.no && !ended))) {
    return { prior_sha: assignment.sha, prior_release_id: assignment.release_id };
  }
  const running = provenRelease(seen.status);
  // The node may be applying its assignment this very moment, so silence does not show that it runs nothing.
  const sha = running?.sha ?? (ended ? null : assignment?.sha) ?? null;
  return { prior_sha: sha, prior_release_id: running?.release_id ?? null };
}

/** The hub's last order was a `down` that is done, and `tugd apply` has started the stack since. */
function isStartedByHand({ attempt, status }: Observed): boolean {
  return attempt?.sha === null && attempt.state === "succeeded" && provenRelease(status)?.generation === null;
}

/** The assignment that leaves a node just as it is. One that has failed there must not be tried again. */
export function earlierOf(seen: Observed): AssignmentRow | null {
  const { assignment, attempt } = seen;
  const running = provenRelease(seen.status);
  // The node's answer to a `down` may be overwritten meanwhile, and the order would then go out again.
  if (assignment?.action === "down" && attempt?.state === "succeeded") {
    return isStartedByHand(seen) ? null : { ...assignment, purge_volumes: VOLUMES.keep };
  }
  if (assignment?.action !== "apply" || attempt?.state !== "failed") return assignment ?? null;
  if (!running?.generation) return null;
  return {
    ...assignment,
    sha: running.sha,
    generation: running.generation,
    retained: RETAINED.whole,
    release_id: running.release_id,
    published: 0,
    pull: 0,
  };
}
