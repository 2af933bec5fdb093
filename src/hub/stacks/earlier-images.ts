import { statusesOf } from "../checkin/status.ts";
import type { Running, StackCall } from "./change.ts";

/** A publish of the bundle that runs can bring new images. It is then what a rollback undoes, as these nodes say. */
export async function stepsToEarlierImages(
  { tx, envId, stack }: StackCall,
  nodes: readonly Running[],
): Promise<{ from: Running; sha: string; releaseId: string }[]> {
  const statuses = await statusesOf(tx.db, envId, stack);
  return nodes.flatMap((from) => {
    const { previous_release_id: releaseId, running } = statuses.get(from.node_id) ?? {};
    return releaseId && running?.sha === from.sha ? { from, sha: from.sha, releaseId } : [];
  });
}
