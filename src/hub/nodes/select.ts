import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { Selection } from "../../protocol/operator.ts";
import type { Db } from "../store/transaction.ts";

type Labels = Readonly<Record<string, string>>;

export function hasLabels(labels: Labels, wanted: Labels): boolean {
  return Object.entries(wanted).every(([key, value]) => labels[key] === value);
}

export interface Selected {
  readonly nodeIds: readonly string[];
  readonly warnings: readonly string[];
}

/** The nodes that a selection reaches, sorted. One that has released the stack is reached only by its name. */
export async function selectNodes(db: Db, envId: string, stack: string, selection: Selection): Promise<Selected> {
  const rows = await db
    .selectFrom("nodes as n")
    .leftJoin("node_stacks as o", (join) => join.onRef("o.node_id", "=", "n.node_id").on("o.stack", "=", stack))
    .select(["n.node_id", "n.labels", "o.released_generation"])
    .where("n.env_id", "=", envId)
    .where("n.revoked_at", "is", null)
    .execute();
  const matching = rows.filter((row) => hasLabels(JSON.parse(row.labels), selection.labels));
  const idsOf = (some: typeof rows): string[] => some.map((row) => row.node_id).sort();
  if (selection.nodes.length > 0) return { nodeIds: named(selection, new Set(idsOf(matching)), envId), warnings: [] };
  const released = idsOf(matching.filter((row) => row.released_generation !== null));
  return {
    nodeIds: idsOf(matching.filter((row) => row.released_generation === null)),
    warnings:
      released.length > 0
        ? [`Left out, because they released ${stack}: ${someOf(released)}. \`tugd adopt\` there takes it back.`]
        : [],
  };
}

function named(selection: Selection, matching: ReadonlySet<string>, envId: string): string[] {
  const missing = selection.nodes.filter((nodeId) => !matching.has(nodeId));
  if (missing.length === 0) return [...new Set(selection.nodes)].sort();
  const labelled = Object.keys(selection.labels).length > 0 ? " with those labels" : "";
  throw new Failure("NOT_FOUND", `${envId} has no node ${someOf(missing)}${labelled}.`, {
    remedy: `See \`tugd node list --env ${envId}\`.`,
  });
}
