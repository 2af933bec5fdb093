import { LIMITS_FEATURE } from "../../bundle/features.ts";
import { Failure } from "../../core/failure.ts";
import type { VarsSet } from "../../protocol/fleet.ts";
import type { SetVarsRequest } from "../../protocol/operator.ts";
import { isLimited } from "../auth/caller.ts";
import { noteValues } from "../auth/limited-inputs.ts";
import { withinPrivilege } from "../auth/privilege.ts";
import { requireFeatures } from "../nodes/agent-features.ts";
import { selectNodes } from "../nodes/select.ts";
import { assign, assignmentsOf, orderVars } from "../reconcile/assign.ts";
import type { Tx } from "../store/transaction.ts";
import { isRunning, type Running, reachedBy, reapply, type StackCall, shapeChange, wishOf } from "./change.ts";
import { frozenFailure } from "./freeze.ts";
import { requireNode, varNamesOf } from "./lookup.ts";
import { refusePrivilegedInput } from "./privileged-inputs.ts";

type EnvCall = Omit<StackCall, "stack">;

/** Stores values, and gives a new generation to exactly the nodes whose values they change. */
export async function setVars(call: EnvCall, request: SetVarsRequest): Promise<VarsSet> {
  const { tx, envId, caller } = call;
  if (request.node_id) await requireNode(tx.db, request.node_id, envId);
  const names = Object.keys(request.values);
  await refusePrivilegedInput(
    call,
    ({ stack, vars }) => stack === (request.stack ?? stack) && names.some((name) => vars.includes(name)),
  );
  await storeVars(tx, envId, request);
  const place = { env_id: envId, stack: request.stack ?? "", place: request.node_id ?? "" };
  await noteValues(
    tx,
    caller,
    names.map((name) => ({ ...place, kind: "var", name })),
  );
  if (Object.values(request.values).some((value) => value !== null)) await refuseTooManyVars(call);
  const detail = Object.entries(request.values)
    .map(([name, value]) => `${value === null ? "Unset" : "Set"} ${name}.`)
    .join(" ");
  tx.event({ actor: caller.name, envId, stack: request.stack, nodeId: request.node_id, kind: "vars.changed", detail });

  const result: VarsSet = { stacks: [], warnings: [] };
  const used = new Set<string>();
  for (const { stack, frozen } of await tx.db
    .selectFrom("stacks")
    .selectAll()
    .where("env_id", "=", envId)
    .orderBy("stack")
    .execute()) {
    if (request.stack && request.stack !== stack) continue;
    const running = (await assignmentsOf(tx.db, envId, stack)).filter(isRunning);
    for (const sha of new Set(running.map((row) => row.sha))) {
      for (const name of await varNamesOf(tx.db, envId, sha)) used.add(name);
    }
    const stale = await staleAmong({ ...call, stack }, running);
    if (stale.length === 0) continue;
    if (frozen) throw frozenFailure(envId, stack, `, and this would change its \`vars\``);
    result.stacks.push(await withinPrivilege({ ...call, stack }, () => renew({ ...call, stack }, stale)));
  }
  const unused = names.filter((name) => request.values[name] !== null && !used.has(name));
  if (unused.length > 0)
    result.warnings.push(`No published bundle lists ${unused.join(", ")} under \`vars\` in tugd.yaml yet.`);
  return result;
}

async function storeVars(tx: Tx, envId: string, { stack = "", node_id = "", values }: SetVarsRequest): Promise<void> {
  for (const [name, value] of Object.entries(values)) {
    const key = { env_id: envId, stack, node_id, name };
    await tx.db
      .deleteFrom("vars")
      .where((eb) => eb.and(key))
      .execute();
    if (value !== null)
      await tx.db
        .insertInto("vars")
        .values({ ...key, value })
        .execute();
  }
}

async function refuseTooManyVars({ hub, tx, envId }: EnvCall): Promise<void> {
  const limit = hub.settings.limits.vars_per_env;
  const beyond = tx.db.selectFrom("vars").select("name").where("env_id", "=", envId).limit(1).offset(limit);
  if (!(await beyond.executeTakeFirst())) return;
  throw new Failure("TOO_LARGE", `An environment may have at most ${limit} values for \`vars\`.`, {
    remedy: "Unset some, or raise `vars_per_env` with `tugd hub serve --limit`.",
  });
}

async function staleAmong({ tx, envId, stack }: StackCall, running: readonly Running[]): Promise<Running[]> {
  const varsOf = await orderVars(tx.db, envId, stack, running.map(reapply));
  const stale = running.filter((row) => row.vars !== varsOf(reapply(row)));
  if (stale.length === 0) return [];
  const managed = new Set((await selectNodes(tx.db, envId, stack, { nodes: [], labels: {} })).nodeIds);
  return stale.filter((row) => managed.has(row.node_id));
}

async function renew(call: StackCall, stale: readonly Running[]): Promise<VarsSet["stacks"][number]> {
  const { hub, tx, stack } = call;
  const change = await shapeChange(hub, tx, wishOf(call, "vars", stale.map((row) => row.node_id).sort()));
  if (isLimited(call.caller)) await requireFeatures(tx.db, change.nodeIds, [LIMITS_FEATURE]);
  const orders = reachedBy(change, stale).map(reapply);
  return { stack, generation: await assign(tx, change, orders), node_count: orders.length };
}
