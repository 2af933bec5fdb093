import type { ChangeResult, DownRequest } from "../../protocol/operator.ts";
import { selectNodes } from "../nodes/select.ts";
import { assign, assignmentsOf, type NodeOrder } from "../reconcile/assign.ts";
import { targetsWithin } from "../reconcile/targets.ts";
import { topics } from "../store/bus.ts";
import { conclude, type StackCall, shapeChange, wishOf } from "./change.ts";
import { requireEnv, requireStack } from "./lookup.ts";

export async function down(call: StackCall, request: DownRequest): Promise<ChangeResult> {
  const { hub, tx, envId, stack } = call;
  await requireStack(tx.db, envId, stack);
  const selected = await selectNodes(tx.db, envId, stack, request);
  const assigned = new Set((await assignmentsOf(tx.db, envId, stack)).map((row) => row.node_id));
  // A project of that name on a node that was never given it is somebody else's, unless the node is named.
  const nodeIds = selected.nodeIds.filter((nodeId) => assigned.has(nodeId) || request.nodes.length > 0);
  const change = await shapeChange(hub, tx, { ...wishOf(call, "down", nodeIds), request });

  const warnings = [...selected.warnings];
  const purgeVolumes = request.purge_volumes && (await requireEnv(tx.db, envId)).production === 0;
  if (request.purge_volumes && !purgeVolumes) warnings.push(`${envId} is production, so volumes and data are kept.`);
  const volumes = purgeVolumes ? "purge" : "asNodeIsSet";
  const orders = change.nodeIds.map((nodeId): NodeOrder => ({ nodeId, action: "down", volumes }));
  const generation = await assign(tx, change, orders);
  for (const { env_id, labels } of await targetsWithin(tx.db, envId, stack, request)) {
    await tx.db
      .deleteFrom("targets")
      .where((eb) => eb.and({ env_id, stack, labels }))
      .execute();
  }
  return conclude(call, "stack.down_ordered", purgeVolumes ? "Ordered down and purged" : "Ordered down", {
    orders,
    generation,
    warnings,
  });
}

export async function setFrozen({ tx, caller, envId, stack }: StackCall, frozen: boolean): Promise<void> {
  if ((await requireStack(tx.db, envId, stack)).frozen === Number(frozen)) return;
  await tx.db
    .updateTable("stacks")
    .set({ frozen: Number(frozen) })
    .where("env_id", "=", envId)
    .where("stack", "=", stack)
    .execute();
  for (const { node_id } of await assignmentsOf(tx.db, envId, stack)) tx.wake(topics.node(node_id));
  tx.wake(topics.stack(envId, stack));
  tx.wake(topics.fleet);
  const [kind, detail] = frozen
    ? (["stack.frozen", "Frozen."] as const)
    : (["stack.unfrozen", "No longer frozen."] as const);
  tx.event({ actor: caller.name, envId, stack, kind, detail });
}
