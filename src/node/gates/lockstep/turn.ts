import { toFailure } from "../../../core/failure.ts";
import { shortSha } from "../../../core/text.ts";
import type { Agent } from "../../agent/agent.ts";
import type { Assignment } from "../../agent/assignments.ts";
import type { Node } from "../../stack/node.ts";
import { type ReconcileOptions, reconcileStack } from "../../stack/reconcile.ts";
import type { Order, StackResult } from "../../stack/spec.ts";
import { type LockedStack, stackOf, withStack } from "../../stack/stack.ts";
import { cleanUp } from "../../stack/steps/clean-up.ts";
import { rolloutAuthority } from "./authority.ts";
import { attend, gateOf } from "./member.ts";

const LOCK_WAIT_MS = 1000;
const RETRY_MS = 5000;

/** A stack's turn while it has a seat in a lockstep rollout. */
export async function reconcileInRollout(
  agent: Agent,
  assignment: Assignment,
  options: ReconcileOptions,
): Promise<StackResult> {
  const { node, hub } = agent;
  const { stack: name, order, seat } = assignment;
  const { signal } = options;
  if (!seat || !hub) return reconcileStack(node, name, { kind: "keep" }, options);
  const member = { seat, authority: rolloutAuthority(hub, seat.operation) };
  const attended = await tryLocked(node, name, signal, (stack) => attend(stack, member, signal));

  const view = stackOf(node, name);
  const gated: Order =
    seat.directive && order.kind === "apply"
      ? { ...order, target: { ...order.target, gate: gateOf(view, member) } }
      : order;
  const outcome = await reconcileStack(node, name, gated, options);
  await view.log.flush();
  return attended ? outcome : { ...outcome, dueInMs: Math.min(outcome.dueInMs ?? RETRY_MS, RETRY_MS) };
}

/** Forgets what was staged for a rollout that has ended. Its receipts stay. */
export async function letGo(node: Node, name: string, signal: AbortSignal): Promise<void> {
  await tryLocked(node, name, signal, async (stack) => {
    const { held, attempt } = stack.journal;
    if (held) stack.log.info(`Its rollout has ended, so ${shortSha(held.sha)} is no longer held.`);
    // The folder asks for a scrub, of the next holder of the lock too if this one is killed.
    await node.disk.makeFolder(stack.paths.staging);
    await stack.record({ held: null, attempt: attempt?.gated ? null : attempt });
    await cleanUp(stack);
  });
}

/** A failure is only logged: the stack must be looked after regardless, and the next turn tries again. */
async function tryLocked(
  node: Node,
  name: string,
  signal: AbortSignal,
  work: (stack: LockedStack) => Promise<void>,
): Promise<boolean> {
  try {
    await withStack(node, name, { waitMs: LOCK_WAIT_MS, signal }, work);
    return true;
  } catch (error) {
    if (!signal.aborted) node.log.warn(String(toFailure(error)), { stack: name });
    return false;
  }
}
