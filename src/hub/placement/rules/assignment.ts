import { z } from "zod";
import { byCodePoint, hashJson } from "../../../core/canonical-json.ts";
import { Failure } from "../../../core/failure.ts";

const MAX_INSTANCES = 100_000;

const hashedSchema = z.object({
  schema_version: z.literal("v1"),
  cluster_name: z.string(),
  desired_instances: z.number().int().positive(),
  eligible_nodes: z.array(z.string()),
  /** The node of each ordinal, from "0" up. */
  assignments: z.record(z.string(), z.string()),
});
export type Bindings = z.infer<typeof hashedSchema>;

type Reason = "new_cluster" | "reused" | "rebalance_requested" | "assigned_node_no_longer_eligible";

export interface Assignment extends Bindings {
  readonly plan_hash: string;
  readonly plan_id: string;
  readonly metadata: { reused: boolean; regenerated: boolean; reason: Reason; prior_plan_present: boolean };
}

export interface AssignmentRequest {
  readonly name: string;
  readonly instances: number;
  readonly nodes: readonly string[];
  readonly prior?: Pick<Bindings, "cluster_name" | "assignments"> | undefined;
  readonly rebalance?: boolean | undefined;
}

/** Binds the ordinals of a cluster to nodes, moving as few as it can. The same request gives the same answer. */
export function assign({ name, instances, nodes, prior, rebalance }: AssignmentRequest): Assignment {
  const eligible = [...new Set(nodes.map((node) => node.trim()).filter(Boolean))].sort(byCodePoint);
  checkRequest(name, instances, eligible);
  const known = prior?.cluster_name === name;
  const before = Array.from({ length: instances }, (_, ordinal) =>
    known && !rebalance ? prior.assignments[ordinal] : undefined,
  );
  const present = new Set(eligible);
  const kept = before.map((node) => (node !== undefined && present.has(node) ? node : undefined));
  const reason = reasonFor(
    known,
    rebalance,
    before.some((node, ordinal) => node !== kept[ordinal]),
  );
  const bindings: Bindings = {
    schema_version: "v1",
    cluster_name: name,
    desired_instances: instances,
    eligible_nodes: eligible,
    assignments: Object.fromEntries(fill(kept, eligible).entries()),
  };
  const hash = planHash(bindings);
  const reused = reason === "reused";
  return {
    ...bindings,
    plan_hash: hash,
    plan_id: `placement-${hash}`,
    metadata: { reused, regenerated: !reused, reason, prior_plan_present: prior !== undefined },
  };
}

function reasonFor(known: boolean, rebalance: boolean | undefined, displaced: boolean): Reason {
  if (!known) return "new_cluster";
  if (rebalance) return "rebalance_requested";
  return displaced ? "assigned_node_no_longer_eligible" : "reused";
}

function checkRequest(name: string, instances: number, eligible: readonly string[]): void {
  const invalid = (fact: string, remedy: string): Failure => new Failure("INPUT_INVALID", fact, { remedy });
  if (name.trim() === "") throw invalid("The name is empty.", "Give the cluster a name.");
  if (!Number.isInteger(instances) || instances < 1 || instances > MAX_INSTANCES) {
    throw invalid(`The number of instances is ${instances}.`, `Give a whole number from 1 to ${MAX_INSTANCES}.`);
  }
  if (eligible.length === 0) throw invalid("There are no nodes to assign to.", "Name at least one node.");
}

/** Gives each open ordinal the first least-loaded node. With none kept, that is a round-robin deal. */
function fill(kept: readonly (string | undefined)[], eligible: readonly string[]): string[] {
  const load = new Map(eligible.map((node) => [node, 0]));
  const loadOf = (node: string): number => load.get(node) ?? 0;
  for (const node of kept) if (node !== undefined) load.set(node, loadOf(node) + 1);
  return kept.map((node) => {
    if (node !== undefined) return node;
    const least = eligible.reduce((best, next) => (loadOf(next) < loadOf(best) ? next : best));
    load.set(least, loadOf(least) + 1);
    return least;
  });
}

function planHash(bindings: Bindings): string {
  return hashJson(bindings).slice(0, 16);
}

/** Reads an earlier answer of `assign`. Anything else is refused: starting afresh would move every instance. */
export function parsePrior(text: string, fileName: string): Bindings {
  const damaged = (why: string): Failure =>
    new Failure("INPUT_INVALID", `The prior plan ${fileName} is damaged: ${why}.`, {
      remedy: "Restore it, or leave out --prior to assign afresh.",
    });
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw damaged("it is not JSON");
  }
  const parsed = hashedSchema.extend({ plan_hash: z.string() }).safeParse(value);
  const field = parsed.error?.issues[0]?.path.join(".");
  if (!parsed.success) throw damaged(field ? `\`${field}\` is missing or wrong` : "it is no JSON object");
  const { plan_hash, ...bindings } = parsed.data;
  if (planHash(bindings) !== plan_hash) throw damaged("its content does not match its `plan_hash`");
  const ordinals = Object.keys(bindings.assignments);
  if (ordinals.length !== bindings.desired_instances || ordinals.some((key, index) => key !== String(index))) {
    throw damaged("its ordinals do not match its `desired_instances`");
  }
  return bindings;
}
