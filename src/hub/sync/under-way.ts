// What a sync does to an earlier change that has not yet reached its nodes.
import type { StackChange } from "../../protocol/sync.ts";
import { deviationsOf } from "../declared/compare.ts";
import type { EnvState } from "../declared/state.ts";
import { reconcile } from "../reconcile/reconcile.ts";
import { isUpdate } from "../reconcile/revision.ts";
import { editTargets, runs } from "../reconcile/spec.ts";
import { openStack } from "../reconcile/stack.ts";
import { revisionOf } from "../reconcile/stored-revisions.ts";
import { overrule } from "../rollouts/begin.ts";
import { openRollout } from "../rollouts/records.ts";
import { isRunning, type StackCall } from "../stacks/change.ts";
import { attemptAt } from "../status/status.ts";
import { waitsIn } from "../waits.ts";
import type { Decision } from "./decide.ts";

/**
 * Aborts the rollout that the last sync began, if the file takes it back or no node has begun with it, and an update of
 * images that the hub began. Any other is waited for: nodes that have its release may have migrated their data. Tells
 * which it has aborted.
 */
export async function supersede(
  call: StackCall,
  env: EnvState,
  decision: Decision,
): Promise<"own" | "update" | undefined> {
  const { declared, record, isNews, hasNewVars, entry } = decision;
  const rolloutId = env.stacks.get(call.stack)?.rolloutId;
  if (!rolloutId || !entry || (!hasNewVars && deviationsOf(env, call.stack, entry).length === 0)) return undefined;
  const isOwn = rolloutId === record?.rolloutId;
  const mayAbort = isOwn
    ? isNews && (await isHarmlessToAbort(call, env, declared))
    : (await openRollout(call.tx.db, call.envId, call.stack))?.actor === "hub";
  if (!mayAbort) return undefined;
  await overrule(call, "sync");
  return isOwn ? "own" : "update";
}

async function isHarmlessToAbort(call: StackCall, env: EnvState, { entry }: Decision["declared"]): Promise<boolean> {
  const { nodes, spec } = await openStack(call.tx, call.envId, call.stack);
  const hasBegun = nodes.some((node) => {
    const attempt =
      node.spec && Object.hasOwn(spec.rollout?.admitted ?? {}, node.id) && attemptAt(node.spec, node.status);
    return attempt && attempt.state !== "waiting";
  });
  return !hasBegun || deviationsOf(env, call.stack, entry, spec.targets).length === 0;
}

/** Lets a change go ahead that waits for its window, unless it is an image that the hub took. Gives its nodes. */
export async function skipWindow({ hub, tx, caller, envId, stack: name }: StackCall): Promise<StackChange["nodes"]> {
  const stack = await openStack(tx, envId, name);
  const waits = await waitsIn(hub, tx.db, stack);
  const waiting = stack.nodes
    .filter(isRunning)
    .filter(({ id, spec }) => waits.get(id)?.code === "WINDOW_CLOSED" && !isUpdate(revisionOf(stack, spec.revision)));
  if (waiting.length === 0 || stack.spec.frozen) return [];
  const ids = new Set(waiting.map(({ spec }) => spec.revision));
  const spec = editTargets(stack.spec, (targets) =>
    targets.map((one) => (runs(one) && ids.has(one.revision) ? { ...one, now: true } : one)),
  );
  await reconcile(tx, stack, spec, { kind: "join", actor: caller.name, caller });
  return waiting.map(({ id, spec: { sha }, runningSha: from = null }) => ({
    node_id: id,
    action: from ? "update" : "start",
    from,
    sha,
    vars: [],
  }));
}
