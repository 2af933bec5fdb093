import { LIMITS_FEATURE } from "../../bundle/features.ts";
import { Failure } from "../../core/failure.ts";
import type { VarList, VarsSet } from "../../protocol/fleet.ts";
import type { SetVarsRequest } from "../../protocol/operator.ts";
import { inScope, isLimited, nodeFilter, type OperatorCaller } from "../auth/caller.ts";
import { frozenFailure, refusePrivilegedInput } from "../reconcile/in-use.ts";
import { reconcile } from "../reconcile/reconcile.ts";
import { type VarValue, varsFor } from "../reconcile/revision.ts";
import { editTargets, follower, pin, revisionsIn, runs, type StackSpec } from "../reconcile/spec.ts";
import { nextGeneration, openStack, openStacks, type Stack } from "../reconcile/stack.ts";
import { addRevision, revisionOf } from "../reconcile/stored-revisions.ts";
import { readVars } from "../reconcile/vars.ts";
import { beginRollout, requireNoRollout } from "../rollouts/begin.ts";
import { noteValues } from "../secrets/limited-inputs.ts";
import { requireFeatures } from "../status/agent-features.ts";
import { requireNode } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { waitNotes } from "../waits.ts";
import { idsOf, type StackCall, shasOf } from "./change.ts";

type EnvCall = Omit<StackCall, "stack">;

/** Stores values, and points the stacks that list them at revisions which have them. */
export async function setVars(call: EnvCall, request: SetVarsRequest): Promise<VarsSet> {
  const { tx, envId } = call;
  await storeValues(call, request);
  const names = Object.keys(request.values);
  const result: VarsSet = { stacks: [], warnings: [] };
  const values = await readVars(tx.db, envId, names);
  const used = new Set<string>();
  for (const { name, revisions } of await openStacks(tx, envId, [])) {
    const listed = [...revisions.values()].flatMap((revision) => revision.names).filter((one) => names.includes(one));
    if (listed.length === 0 || name !== (request.stack ?? name)) continue;
    for (const one of listed) used.add(one);
    const renewed = await renew({ ...call, stack: name }, { names, waves: request.waves, now: request.now }, values);
    if (!renewed) continue;
    result.stacks.push(renewed);
    result.warnings.push(...(await waitNotes(call.hub, tx.db, await openStack(tx, envId, name))));
  }
  const unused = names.filter((name) => request.values[name] !== null && !used.has(name));
  if (unused.length > 0)
    result.warnings.push(`No published bundle lists ${unused.join(", ")} under \`vars\` in tugd.yaml yet.`);
  return result;
}

/** The first half of `setVars`. The caller must `renew` or publish each stack that lists the names. */
export async function storeValues(call: EnvCall, request: SetVarsRequest): Promise<void> {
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
}

async function storeVars(tx: Tx, envId: string, { stack = "", node_id = "", values }: SetVarsRequest): Promise<void> {
  for (const [name, value] of Object.entries(values)) {
    const key = { env_id: envId, stack, node_id, name };
    const keptWithin = { env_id: envId, name, kept: 1, stack: stack || undefined, node_id: node_id || undefined };
    await tx.db
      .deleteFrom("vars")
      .where((eb) => eb.or([eb.and(key), eb.and(keptWithin)]))
      .execute();
    if (value === null) continue;
    await tx.db
      .insertInto("vars")
      .values({ ...key, value, kept: 0, unset: 0 })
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

/** Only the nodes whose values differ get a new generation. Nothing, if there are none. */
export async function renew(
  call: StackCall,
  request: Pick<SetVarsRequest, "waves" | "now"> & { readonly names: readonly string[] },
  values: readonly VarValue[],
): Promise<VarsSet["stacks"][number] | undefined> {
  const { tx, caller, envId } = call;
  const stack = await openStack(tx, envId, call.stack);
  const spec = await withValues(tx, stack, request, values);
  if (!spec) return undefined;
  const [own, rolling] = [follower(spec.targets), follower(spec.rollout?.targets ?? [])];
  const stale = stack.nodes.filter((node) => {
    const target = (Object.hasOwn(spec.rollout?.admitted ?? {}, node.id) ? rolling : own)(node);
    return node.spec?.sha && runs(target) && varsFor(revisionOf(stack, target.revision), node.id) !== node.spec.vars;
  });
  // `up` passes a freeze, so a stack that is down must not gather changes for it.
  if (stack.spec.frozen && (stale.length > 0 || !stack.nodes.some((node) => node.spec?.sha))) {
    throw frozenFailure(envId, stack.name, ", and this would change its `vars`");
  }
  const nodeIds = idsOf(stale);
  const waves = stale.length > 0 ? request.waves : undefined;
  if (stale.length > 0) await requireNoRollout(call, { beside: !waves });
  if (isLimited(caller)) await requireFeatures(tx.db, nodeIds, [LIMITS_FEATURE]);

  const start = { ...spec, kind: "vars", nodeIds, named: [], waves } as const;
  const rollout_id = waves ? await beginRollout(call, stack, start) : null;
  if (!waves) await reconcile(tx, stack, spec, { kind: "vars", actor: caller.name, caller });
  if (stale.length === 0) return undefined;
  return {
    stack: stack.name,
    generation: stack.generation,
    rollout_id,
    node_count: stale.length,
    nodes: shasOf(stale),
  };
}

/** The spec, with each revision that had other values for these names replaced. Nothing, if none had. */
async function withValues(
  tx: Tx,
  stack: Stack,
  { names, now }: Parameters<typeof renew>[1],
  stored: readonly VarValue[],
): Promise<StackSpec | undefined> {
  const replaced = new Map<unknown, number>();
  for (const revision of revisionsIn(stack.spec).map((id) => revisionOf(stack, id))) {
    const fresh = stored.filter((row) => revision.names.includes(row.name) && ["", stack.name].includes(row.stack));
    const had = revision.values.filter(({ name }) => names.includes(name));
    if (JSON.stringify(had) === JSON.stringify(fresh)) continue;
    const values = [...revision.values.filter(({ name }) => !names.includes(name)), ...fresh];
    replaced.set(revision.id, await addRevision(tx, stack, { ...revision, values, varsSet: nextGeneration(stack) }));
  }
  if (replaced.size === 0) return undefined;
  const released = stack.nodes.filter((node) => node.released);
  const spec = editTargets(stack.spec, (targets) => {
    // A release that a node kept has the old values.
    const renewed = targets.map((target) => {
      const revision = replaced.get(target.revision);
      return revision ? { ...target, revision, back: undefined, now } : target;
    });
    return pin(renewed, released, follower(targets));
  });
  const admitted = Object.entries(spec.rollout?.admitted ?? {}).map(([id, prior]) => [
    id,
    replaced.get(prior) ?? prior,
  ]);
  return { ...spec, rollout: spec.rollout && { ...spec.rollout, admitted: Object.fromEntries(admitted) } };
}

export async function listVars(db: Db, caller: OperatorCaller, envId: string): Promise<VarList> {
  const rows = await db
    .selectFrom("vars")
    .selectAll()
    .where("env_id", "=", envId)
    .orderBy("name")
    .orderBy("stack")
    .orderBy("node_id")
    .execute();
  const isVisible = await nodeFilter(db, caller);
  const vars = rows
    .filter(({ stack, node_id }) => inScope(caller, envId, stack) && (stack || !node_id || isVisible(node_id)))
    .map(({ name, value, stack, node_id, kept, unset }) => ({
      ...{ name, value, stack: stack || null, node_id: node_id || null },
      ...(kept && { rolled_back: true, unset: unset === 1 }),
    }));
  return { vars };
}
