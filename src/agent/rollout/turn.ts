import { toFailure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import type { Order, Outcome } from "../../release/orders.ts";
import { type ReconcileOptions, reconcileStack } from "../../release/reconcile.ts";
import { scrub } from "../../release/scrub.ts";
import { type LockedStack, stackOf, withStack } from "../../release/stack.ts";
import type { Agent } from "../agent.ts";
import type { Assignment } from "../assignments.ts";
import { rolloutAuthority } from "./authority.ts";
import { attend, gateOf } from "./member.ts";

const LOCK_WAIT_MS = 1000;
const RETRY_MS = 5000;

/** A stack's turn while it has a seat in a lockstep rollout, or still holds a release for one that has ended. */
export async function reconcileInRollout(
  agent: Agent,
  assignment: Assignment,
  options: ReconcileOptions,
): Promise<Outcome> {
  const { node, hub } = agent;
  const { stack: name, order, seat, strandedGeneration } = assignment;
  const { signal } = options;
  const member = seat && hub && { seat, authority: rolloutAuthority(hub, seat.operation) };
  const trouble = await withStack(node, name, { waitMs: LOCK_WAIT_MS, signal }, async (stack) => {
    if (stack.journal.held && stack.journal.held.generation === strandedGeneration) await letGo(stack);
    if (member) await attend(stack, member, signal);
  }).catch(toFailure);
  if (trouble) node.log.warn(String(trouble), { stack: name });

  const view = stackOf(node, name);
  const gated: Order =
    member?.seat.directive && order.kind === "apply"
      ? { ...order, target: { ...order.target, gate: gateOf(view, member) } }
      : order;
  const outcome = await reconcileStack(node, name, gated, options);
  await view.log.flush();
  return trouble ? { ...outcome, dueInMs: Math.min(outcome.dueInMs ?? RETRY_MS, RETRY_MS) } : outcome;
}

async function letGo(stack: LockedStack): Promise<void> {
  stack.log.info(`Its rollout has ended, so ${shortSha(stack.journal.held?.sha ?? "")} is no longer held.`);
  // The folder asks for a scrub, of the next holder of the lock too if this one is killed.
  await stack.node.disk.makeFolder(stack.paths.staging);
  await stack.record({ held: null });
  await scrub(stack);
}
