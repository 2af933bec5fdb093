// What becomes of the stacks' specs when a node joins, gets other labels, or is revoked.
import { recordGiven } from "../status/record-status.ts";
import { attemptAt } from "../status/status.ts";
import type { Tx } from "../store/transaction.ts";
import { mayStillRun } from "./desired.ts";
import { isOfBundle, isProven } from "./past.ts";
import { reconcile } from "./reconcile.ts";
import {
  editTargets,
  follower,
  goalOf,
  type Labelled,
  type Labels,
  runs,
  type Target,
  withoutAdmitted,
  withoutNodes,
  withTarget,
} from "./spec.ts";
import { openStacks, type Stack } from "./stack.ts";
import { loadRevisions, revisionOf } from "./stored-revisions.ts";
import { withVarsNow } from "./vars.ts";

interface Member {
  readonly node_id: string;
  readonly env_id: string;
}

/** Call it once the node's row is written. `before` are the labels that it had, unless it is new or was revoked. */
export async function reconcileNode(
  tx: Tx,
  { node_id, env_id }: Member,
  before: Labels | undefined,
  actor: string,
): Promise<void> {
  for (const stack of await openStacks(tx, env_id, [node_id])) {
    const [node] = stack.nodes;
    const keep = (targets: readonly Target[]): Target[] =>
      node && before
        ? stillSelecting(targets, { id: node_id, labels: before }, node, node.spec?.sha === null)
        : [...targets];
    await reconcile(tx, stack, before && node?.spec ? editTargets(stack.spec, keep) : stack.spec, {
      kind: "join",
      actor,
    });
  }
}

/** A node that loses a label keeps what it has, so the targets that selected it by that label now name it. */
function stillSelecting(targets: readonly Target[], was: Labelled, is: Labelled, isDown: boolean): Target[] {
  return targets.flatMap((target) => {
    const selects = (node: Labelled): boolean => follower([target])(node) === target;
    const isLost = selects(was) && !selects(is) && (isDown || target.revision !== "absent");
    return isLost ? [target, { ...goalOf(target), nodes: [is.id], pinned: target.pinned }] : target;
  });
}

/** Call it once the node is marked as revoked. An instance of a placed stack keeps its target, for whichever node runs it next. */
export async function reconcileRevoked(tx: Tx, { node_id, env_id }: Member, actor: string): Promise<void> {
  const isGone = (id: string): boolean => id === node_id;
  for (const stack of await openStacks(tx, env_id, [node_id])) {
    const [node] = stack.nodes;
    if (node?.spec) await recordGiven(tx, node_id, stack.name, { ...node.status, given: mayStillRun(node) });
    let spec = withoutAdmitted(stack.spec, isGone);
    if (spec.placement?.owners.includes(node_id)) {
      const revision = await revisionToCarry(tx, stack, [node_id]);
      if (revision)
        spec = {
          ...spec,
          targets: withTarget(spec.targets, { nodes: [node_id], revision, at: 0, allowRollback: true }),
        };
    } else spec = editTargets(spec, (targets) => withoutNodes(targets, isGone));
    await reconcile(tx, stack, spec, { kind: "join", actor });
  }
}

/** What another node gets in place of the first of `sources` that is to run the stack. */
export async function revisionToCarry(tx: Tx, stack: Stack, sources: readonly string[]): Promise<number | undefined> {
  const { targets, rollout } = stack.spec;
  for (const id of sources) {
    const node = stack.nodes.find((one) => one.id === id);
    const target = follower(targets)(node ?? { id, labels: {} });
    // A revision that failed there would fail on the next node too, with nothing to go back to.
    const hasFailed = node?.spec && attemptAt(node.spec, node.status)?.state === "failed";
    const past = hasFailed ? (node.spec?.past.filter((entry) => isOfBundle(entry, node.runningSha)) ?? []) : [];
    const survivor = past.findLast(isProven) ?? past.at(-1);
    const own = [survivor?.[0], runs(target) ? target.revision : null];
    // A node outside a rollout would start its revision with no clearance, or ahead of the canary's bake.
    const candidates = rollout && Object.hasOwn(rollout.admitted, id) ? [rollout.admitted[id]] : own;
    for (const revision of candidates.filter((one) => typeof one === "number")) {
      await loadRevisions(tx.db, stack, [revision]);
      if (revisionOf(stack, revision).privileged !== "unknown")
        return withVarsNow(tx, stack, revision, revision === survivor?.[0] ? id : undefined);
    }
  }
  return undefined;
}
