// `down` lays a target over a stack's others, and `up` lifts it again.

import { someOf } from "../../core/text.ts";
import type { ChangeResult, DownRequest, Selection } from "../../protocol/operator.ts";
import type { NodeState } from "../reconcile/desired.ts";
import { isProven, lastGood } from "../reconcile/past.ts";
import { reconcile, requireMayDeploy } from "../reconcile/reconcile.ts";
import {
  beforeFullDown,
  editTargets,
  follower,
  type Goal,
  goalOf,
  hasLabels,
  pin,
  runs,
  type Target,
  withoutDowns,
  withTarget,
} from "../reconcile/spec.ts";
import { nextGeneration, type Stack } from "../reconcile/stack.ts";
import { withVarsNow } from "../reconcile/vars.ts";
import { overrule, requireMayRollOut, requireNoRollout } from "../rollouts/begin.ts";
import { attemptAt } from "../status/status.ts";
import { topics } from "../store/bus.ts";
import { requireEnv } from "../store/lookup.ts";
import { waitNotes } from "../waits.ts";
import {
  announceChange,
  hasSelector,
  idsOf,
  openPublished,
  type StackCall,
  select,
  shasOf,
  unchanged,
} from "./change.ts";
import { instancesAmong } from "./reach.ts";
import { refuseWhileUsed } from "./users.ts";

/** Without `volumes` or a purge, each node's own setting decides what becomes of the data. */
export async function down(call: StackCall, request: DownRequest, volumes?: "keep"): Promise<ChangeResult> {
  const { tx, caller, envId } = call;
  let stack = await openPublished(call);
  const { nodes: named, labels } = request;
  const { nodes, released, warnings } = select(stack, request);
  const coming = follower(stack.spec.rollout?.targets ?? []);
  if (nodes.some((node) => node.spec || named.length > 0 || runs(coming(node)))) {
    if (await overrule(call, "down")) stack = await openPublished(call);
  } else if (!stack.spec.targets.some((target) => runs(target) && hasLabels(target.labels ?? {}, labels))) {
    return unchanged(call, [...warnings, `No such node of ${envId} has ${stack.name}.`]);
  }

  if (!request.despite_users) await refuseWhileUsed(call, stack, nodes);
  const purges = request.purge_volumes && (await requireEnv(tx.db, envId)).production === 0;
  if (request.purge_volumes && !purges) warnings.push(`${envId} is production, so volumes and data are kept.`);
  const goal: Goal = { revision: "absent", at: nextGeneration(stack), volumes: purges ? "purge" : volumes };
  const working = inPlaceOfFailed(stack, new Set(idsOf(nodes)));
  const spec = editTargets(stack.spec, (targets) => {
    const had = follower(targets);
    const beneath = pin(targets, stack.nodes, (node) => working.get(node.id) ?? had(node));
    return pin(
      withTarget(beneath, named.length > 0 ? { ...goal, nodes: [...new Set(named)] } : { ...goal, labels }),
      released,
      had,
    );
  });
  const effect = await reconcile(tx, stack, spec, { kind: "down", actor: caller.name, caller, named });
  const result = { generation: effect.generation, rollout_id: null, nodes: shasOf(effect.nodes), warnings };
  return announceChange(call, "stack.down_ordered", purges ? "Ordered down and purged" : "Ordered down", result);
}

/** `up` brings back what ran, and not a bundle that had failed in its place. */
function inPlaceOfFailed(stack: Stack, nodeIds: ReadonlySet<string>): Map<string, Goal> {
  const goals = new Map<string, Goal>();
  for (const node of stack.nodes.filter(({ id, spec, runningSha }) => nodeIds.has(id) && spec?.sha !== runningSha)) {
    const { status } = node;
    const good = node.spec && attemptAt(node.spec, status)?.state === "failed" && lastGood(node, status);
    if (good && "revision" in good) goals.set(node.id, { revision: good.revision, at: 0 });
  }
  return goals;
}

export async function up(call: StackCall, request: Selection): Promise<ChangeResult> {
  const { tx, caller, envId } = call;
  const stack = await openPublished(call);
  const { nodes: selected, warnings } = select(stack, request);
  const nodes = instancesAmong(stack, request, selected);
  const { targets } = stack.spec;
  const lifted = lift(targets, request);
  const [had, has, beneath] = [follower(targets), follower(lifted), follower(withoutDowns(targets))];
  const goalFor = (node: NodeState): Goal | undefined => {
    if (node.spec?.sha || (has(node).revision === "absent" && !hasSelector(request))) return undefined;
    const isWanted = request.nodes.length > 0 || stack.spec.placement?.owners.includes(node.id);
    return [has(node), beneath(node)].find(runs) ?? (isWanted ? lastRun(stack, node) : undefined);
  };
  const goals = new Map(nodes.flatMap((node) => (goalFor(node) ? [[node.id, goalFor(node) as Goal]] : [])));
  const stayDown = idsOf(nodes.filter((node) => node.spec?.sha === null && !goals.has(node.id)));
  if (stayDown.length > 0) warnings.push(`Still down: ${someOf(stayDown)}. Name them with --node, or publish to them.`);
  // As with `down`, labels that no node has count only if an earlier command named them. Others are likely a typo.
  const isNamed = targets.some((target) => hasLabels(target.labels ?? {}, request.labels));
  if (goals.size === 0 && (lifted.length === targets.length || !isNamed)) {
    return unchanged(call, [...warnings, `No such node of ${envId} has ${stack.name} to bring back.`]);
  }
  await requireNoRollout(call);

  const renewed = new Map<Goal["revision"], number>();
  for (const { revision } of [...goals.values()].filter(runs))
    if (!renewed.has(revision)) renewed.set(revision, await withVarsNow(tx, stack, revision));
  const renew = (goal: Goal): Goal => ({ ...goal, revision: renewed.get(goal.revision) ?? goal.revision });
  const coming = stack.nodes.filter(({ id }) => goals.has(id));
  const raised = pin(lifted, coming, ({ id }) => renew(goals.get(id) as Goal), { belongs: true });
  const next = pin(
    raised,
    stack.nodes.filter((node) => !goals.has(node.id) && (node.spec?.sha || node.released || hasSelector(request))),
    had,
  );
  requireMayDeploy(
    stack,
    caller,
    request.nodes.length > 0 ? [] : next.filter((target) => !target.nodes).map(({ revision }) => revision),
  );
  const cause = { kind: "up", actor: caller.name, caller, named: request.nodes } as const;
  const effect = await reconcile(tx, stack, { ...stack.spec, targets: next }, cause);
  warnings.push(...(await waitNotes(call.hub, tx.db, stack)));
  const result = { generation: effect.generation, rollout_id: null, nodes: shasOf(effect.nodes), warnings };
  return announceChange(call, "stack.up_ordered", "Ordered up", result);
}

/** Undoes a `down` of the whole stack, or else every `down` within the selection. */
function lift(targets: readonly Target[], selection: Selection): readonly Target[] {
  const { nodes, labels } = selection;
  if (nodes.length > 0) return targets;
  if (!hasSelector(selection) && beforeFullDown(targets) !== targets) return beforeFullDown(targets);
  const rest = withoutDowns(targets, (target) => hasLabels(target.labels ?? {}, labels));
  const later = { id: "", labels };
  const beneath = follower(withoutDowns(targets))(later);
  const isHidden = follower(rest)(later).revision === "absent" && runs(beneath);
  return isHidden ? [...rest, { ...goalOf(beneath), labels }] : rest;
}

/** For a node that no publish selects any more: what it last ran. A placed stack's new owner takes what an old one ran. */
function lastRun({ nodes, spec }: Stack, node: NodeState): Goal | undefined {
  const lasts = (spec.placement ? nodes : [node]).map((one) => one.spec?.past.findLast(isProven));
  const [latest] = lasts.filter((entry) => entry !== undefined).sort(([, a], [, b]) => b - a);
  return latest && { revision: latest[0], at: 0, allowRollback: true };
}

export async function setFrozen(call: StackCall, frozen: boolean): Promise<void> {
  const { tx, caller, envId } = call;
  const stack = await openPublished(call);
  if (stack.spec.frozen === frozen) return;
  if (!frozen) requireMayRollOut(stack, caller);
  await reconcile(tx, stack, { ...stack.spec, frozen }, { kind: "join", actor: caller.name, caller });
  for (const { id, spec } of stack.nodes) if (spec) tx.wake(topics.node(id));
  const [kind, detail] = frozen
    ? (["stack.frozen", "Frozen."] as const)
    : (["stack.unfrozen", "No longer frozen."] as const);
  tx.event({ actor: caller.name, envId, stack: stack.name, kind, detail });
}
