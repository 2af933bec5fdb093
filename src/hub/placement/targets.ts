import { Failure } from "../../core/failure.ts";
import { ownersOf } from "../../protocol/placement/ownership.ts";
import { refusal } from "../../protocol/placement/refusals.ts";
import type { Change } from "../area.ts";
import { assign, assignmentsOf } from "../reconcile/assign.ts";
import type { Tx } from "../store/transaction.ts";
import { assign as assignOrdinals } from "./rules/assignment.ts";
import type { Ledger } from "./rules/state.ts";
import { readLedger, updateLedger } from "./stored-state.ts";

// Keeps what the hub tells nodes to run in line with the plan.

export async function narrowChange(tx: Tx, change: Change): Promise<Change> {
  const { envId, stack, kind, request } = change;
  if (kind === "down") {
    if (!request?.nodes?.length) await updateLedger(tx, envId, (ledger) => withoutStranded(ledger, stack));
    return change;
  }
  const owners = ownersOf((await readLedger(tx.db, envId)).plan, stack);
  if (!owners) return request?.replicas === undefined ? change : pickReplicas(tx, change, request.replicas);
  const given = `The plan gives ${stack} to node ${owners.join(", ")}`;
  if (request?.replicas !== undefined) throw refusal(`${given}.`, "Leave out --replicas, or change the plan.");
  const nodeIds = change.nodeIds.filter((node) => owners.includes(node));
  const stranger = request?.nodes?.find((node) => !owners.includes(node));
  if (stranger || (nodeIds.length === 0 && kind === "publish")) {
    throw refusal(
      `${given}, not to ${stranger ?? "any enrolled node that was selected"}.`,
      `Publish to its instances, or run \`tugd placement move ${stack} --to ${stranger ?? "NODE"}\`.`,
    );
  }
  return { ...change, nodeIds, laterLabels: undefined };
}

function withoutStranded(ledger: Ledger, stack: string): Ledger {
  const stranded = ledger.stranded.filter(({ service }) => service !== stack);
  return stranded.length === ledger.stranded.length ? ledger : { ...ledger, stranded };
}

/** Keeps the nodes that have the stack, as far as they are still selected, and takes it down on the rest. */
async function pickReplicas(tx: Tx, change: Change, replicas: number): Promise<Change> {
  const { envId, stack, actor, nodeIds: nodes } = change;
  if (replicas > nodes.length) {
    throw new Failure("CONFLICT", `${replicas} replicas need as many nodes, and ${nodes.length} are selected.`, {
      remedy: "Ask for fewer, or add nodes.",
    });
  }
  const assigned = (await assignmentsOf(tx.db, envId, stack)).filter(({ action }) => action === "apply");
  const holders = assigned.map(({ node_id }) => node_id).sort();
  const kept = holders.filter((node) => nodes.includes(node));
  const prior = { cluster_name: stack, assignments: Object.fromEntries(kept.entries()) };
  const chosen = Object.values(assignOrdinals({ name: stack, instances: replicas, nodes, prior }).assignments);
  const surplus = holders.filter((node) => !chosen.includes(node));
  if (surplus.length > 0 && (change.request?.waves || change.request?.lockstep)) {
    throw new Failure(
      "CONFLICT",
      `This would take ${stack} down on ${surplus.join(", ")}, which a rollout could not undo.`,
      {
        remedy: "Change the replicas with a plain publish of what runs now, then roll out.",
      },
    );
  }
  const downs = surplus.map((nodeId) => ({ nodeId, action: "down", volumes: "keep" }) as const);
  if (downs.length > 0) await assign(tx, { envId, stack, kind: "down", actor }, downs);
  await dropTargets(tx, envId, stack);
  return { ...change, nodeIds: chosen.sort(), laterLabels: undefined };
}

export async function dropTargets(tx: Tx, envId: string, stack: string): Promise<void> {
  await tx.db.deleteFrom("targets").where("env_id", "=", envId).where("stack", "=", stack).execute();
}
