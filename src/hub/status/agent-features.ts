import { lackedFeatures } from "../../bundle/features.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { Checkin } from "../../protocol/checkin.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { batches } from "../store/batches.ts";
import type { Db } from "../store/transaction.ts";

type KnownNode = Pick<NodeRow, "node_id" | "host">;

/** A node that has never checked in passes here, and is judged when it asks for the bundle. */
export function refuseOldAgents(nodes: readonly KnownNode[], required: readonly string[]): void {
  const behind = nodes
    .map(({ node_id, host }) => ({ node_id, lacks: host === null ? [] : lackedFeatures(required, supportsOf(host)) }))
    .filter(({ lacks }) => lacks.length > 0);
  if (behind.length === 0) return;
  const names = someOf(behind.map(({ node_id }) => node_id).sort());
  const lacks = [...new Set(behind.flatMap(({ lacks }) => lacks))].join("; ");
  throw new Failure("AGENT_TOO_OLD", `The agent on ${names} would misread this change, which needs: ${lacks}.`, {
    remedy: "Upgrade tugd there first; `tugd node list` shows the versions.",
  });
}

export async function requireFeatures(db: Db, nodeIds: readonly string[], required: readonly string[]): Promise<void> {
  if (required.length === 0) return;
  const nodes: KnownNode[] = [];
  for (const batch of batches(nodeIds)) {
    nodes.push(...(await db.selectFrom("nodes").select(["node_id", "host"]).where("node_id", "in", batch).execute()));
  }
  refuseOldAgents(nodes, required);
}

export function supportsOf(host: NodeRow["host"]): readonly string[] {
  return (JSON.parse(host ?? "{}") as Checkin["host"]).supports ?? [];
}
