import type { StoredReport } from "../checkin/verdict.ts";
import type { Running, StackCall } from "./change.ts";

/** A publish of the bundle that runs can bring new images. It is then what a rollback undoes, as these nodes say. */
export async function stepsToEarlierImages(
  { tx, envId, stack }: StackCall,
  nodes: readonly Running[],
): Promise<{ from: Running; sha: string; releaseId: string }[]> {
  const observed = await tx.db
    .selectFrom("node_stacks")
    .select(["node_id", "report"])
    .where((eb) => eb.and({ env_id: envId, stack }))
    .execute();
  const reports = new Map(observed.map(({ node_id, report }) => [node_id, report]));
  return nodes.flatMap((from) => {
    const said: Partial<StoredReport> = JSON.parse(reports.get(from.node_id) ?? "{}");
    const releaseId = said.previous_release_id;
    return releaseId && said.running_sha === from.sha ? { from, sha: from.sha, releaseId } : [];
  });
}
