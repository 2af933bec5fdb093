import { Failure } from "../../core/failure.ts";
import { checkStackName } from "../../core/names.ts";
import type { PendingLoss } from "../../protocol/checkin.ts";
import { missingForRepair } from "./data/guards/data.ts";
import { acceptLoss, pendingLoss } from "./data/losses.ts";
import type { Node } from "./node.ts";
import { refuseOthersProject } from "./prepare/refusals/ownership.ts";
import { reconcileStack } from "./reconcile.ts";
import { describeResult, type StackResult, type StepResult } from "./result.ts";
import { localSpec, type SecretSource, type Spec, type Target } from "./spec.ts";
import { type LockedStack, viewStack, withStack } from "./stack.ts";
import { listStacks } from "./state/paths.ts";
import { isPaused, liftPause, recordPause } from "./state/pause.ts";
import { readRelease } from "./state/release-record.ts";
import { cleanUp } from "./steps/clean-up.ts";
import { removeContainers, takeDown } from "./steps/down.ts";
import { finish } from "./steps/finish.ts";
import { endSeal } from "./steps/in-use.ts";
import { repairStack } from "./steps/repair.ts";
import { overruleStops } from "./steps/stopped.ts";

// What a person asks of one stack on its node. These take the stack lock alone, so they work beside the daemon.

/** A person waits for work under way to end, which can be a long pull. */
export const LOCK_WAIT_MS = 30 * 60_000;
const IMAGE_RETRY_MS = 1000;

export async function applyStack(
  node: Node,
  name: string,
  target: Target,
  secrets: SecretSource | undefined,
  signal: AbortSignal,
  data: Pick<Spec, "restore_backup" | "restore_snapshot"> = {},
): Promise<StackResult> {
  await warnOfHub(node, name);
  if (target.needs) await (await import("./needs.ts")).refuseCycle(node, name, target.needs);
  for (;;) {
    const options = { fetch: target.fetch, secrets, signal, lockWaitMs: LOCK_WAIT_MS };
    const { summary } = await reconcileStack(node, { ...localSpec(name, target), ...data }, options);
    if (summary.result === "released" || summary.result === "paused")
      throw handsOffFailure(name, summary.result === "released");
    // A person should not wait for a tick; the deploy turns the third miss into IMAGE_NOT_FOUND.
    if (summary.failure?.code !== "IMAGE_PENDING") return summary;
    await node.clock.sleep(IMAGE_RETRY_MS, signal);
  }
}

export function removeStack(
  node: Node,
  name: string,
  purgeVolumes: boolean,
  signal: AbortSignal,
): Promise<StackResult> {
  return changeStack(node, name, signal, async (stack) => {
    await warnOfHub(node, name);
    const done = await takeDown(
      stack,
      { purge: purgeVolumes || node.config.volumes_on_absent === "purge", generation: null },
      signal,
    );
    await liftPause(node.disk, stack.paths);
    return done;
  });
}

export function pauseStack(node: Node, name: string, stop: boolean, signal: AbortSignal): Promise<StackResult> {
  return changeStack(node, name, signal, async (stack) => {
    if (stop) await refuseOthersProject(stack);
    await recordPause(node.disk, stack.paths, node.clock.now());
    stack.log.debug("Paused.");
    await endSeal(stack);
    if (stop) await onRequest(stack, () => removeContainers(stack, { volumes: false, signal }));
    const state = stop ? "Paused and stopped; its data is kept." : "Paused; its containers stay as they are.";
    return { result: "paused", detail: `${state} \`tugd resume ${name}\` goes on.` };
  });
}

export function resumeStack(node: Node, name: string, signal: AbortSignal): Promise<StackResult> {
  return changeStack(node, name, signal, async (stack) => {
    await stack.record({ repairs: {} });
    const done = await onRequest(stack, async () => {
      await liftPause(node.disk, stack.paths);
      await overruleStops(stack);
      stack.log.debug("Resumed.");
      return (await finish(stack, undefined, signal)) ?? repairStack(stack, signal, "resume");
    });
    return done.result === "idle" ? { ...done, detail: "Resumed; nothing is applied." } : done;
  });
}

/** `signal` ends the wait for the lock. Once containers are being stopped, only `stopping` ends the work. */
export function restartStack(
  node: Node,
  name: string,
  service: string | undefined,
  { signal, stopping }: { signal: AbortSignal; stopping: AbortSignal },
): Promise<StackResult> {
  return changeStack(node, name, signal, async (stack) => {
    if (await isPaused(node.disk, stack.paths))
      throw new Failure("STACK_PAUSED", `${name} is paused.`, { remedy: `Run \`tugd resume ${name}\` first.` });
    const { restartServices } = await import("./steps/restart.ts");
    signal.throwIfAborted();
    const finished = await finish(stack, undefined, stopping);
    if (finished && stack.journal.intent) return finished;
    return onRequest(stack, () => restartServices(stack, service, stopping));
  });
}

/** Whoever looks meanwhile must not take the containers that are down for ill. A full disk does not prevent the work. */
async function onRequest<T>(stack: LockedStack, work: () => Promise<T>): Promise<T> {
  await stack.record({ by_hand: true }).catch(() => undefined);
  return work().finally(() => stack.record({ by_hand: undefined }).catch(() => undefined));
}

/** The loss that keeps the stack from starting or from being deployed, as it is now. */
export async function lossOf(node: Node, name: string): Promise<PendingLoss> {
  await requireStack(node, name);
  const loss = await withStack(
    node,
    name,
    { waitMs: LOCK_WAIT_MS, signal: new AbortController().signal },
    async (stack) => {
      const { released, current, intent } = stack.journal;
      if (released) throw releasedFailure(name);
      if (current && !intent) await missingForRepair(stack, await readRelease(node.disk, stack.paths, current.release));
      return pendingLoss(stack);
    },
  );
  if (loss) return loss;
  throw new Failure("CONFLICT", `Nothing of ${name} is held back for want of its data.`, {
    remedy: "See `tugd status`.",
  });
}

/** Starts what was held back. A deploy that was refused is the hub's or the operator's to bring again. */
export function acceptLossOf(node: Node, name: string, id: string, signal: AbortSignal): Promise<StackResult> {
  return changeStack(node, name, signal, async (stack) => {
    const refused = stack.journal.losses.deploy.length > 0;
    if (!(await acceptLoss(stack, id))) {
      throw new Failure("CONFLICT", `What ${name} lacks has changed in the meantime.`, { remedy: "Run this again." });
    }
    if (await isPaused(node.disk, stack.paths))
      return { result: "paused", detail: `Accepted. \`tugd resume ${name}\` starts it.` };
    const done = (await finish(stack, undefined, signal)) ?? (await repairStack(stack, signal, "resume"));
    if (!refused) return done;
    const next = stack.journal.hub_sha ? "What the hub sent follows at the next tick." : "Now apply it again.";
    // A release that had failed anyway is no reason to call the acceptance a failure.
    return { result: done.failure ? "idle" : done.result, work: done.work, detail: `Accepted. ${next}` };
  });
}

async function warnOfHub(node: Node, name: string): Promise<void> {
  const stack = await viewStack(node, name).catch(() => undefined);
  if (!node.config.hub || !stack?.journal.hub_sha) return;
  node.log.warn(
    `The hub manages ${name}, and will overrule this at the node's next check-in. \`tugd pause ${name}\` keeps the agent's hands off.`,
  );
}

/** The hub would put its own release back, on data that is not that release's. */
export async function refuseUnderHub(node: Node, name: string): Promise<void> {
  const { hub, env_id, node_id } = node.config;
  if (!hub || !(await viewStack(node, name)).journal.hub_sha) return;
  throw new Failure("CONFLICT", `The hub manages ${name}, and would put its own release on the restored data.`, {
    remedy: `Go through the hub: add --env ${env_id} --node ${node_id}.`,
  });
}

export async function requireStack(node: Node, name: string): Promise<void> {
  const known = await listStacks(node.disk, node.stateDir);
  if (known.includes(checkStackName(name))) return;
  throw new Failure("STACK_UNKNOWN", `There is no stack ${name} in ${node.stateDir}.`, {
    remedy:
      known.length > 0
        ? `This node has ${known.join(", ")}.`
        : "Check --state-dir, or start one with `tugd apply DIR`.",
  });
}

async function changeStack(
  node: Node,
  name: string,
  signal: AbortSignal,
  change: (stack: LockedStack) => Promise<StepResult>,
): Promise<StackResult> {
  const beganMs = node.clock.elapsed();
  return withOwnStack(node, name, signal, async (stack) => describeResult(stack, await change(stack), { beganMs }));
}

/** Runs `work` under the lock of a stack that tugd looks after, and cleans up. */
export async function withOwnStack<T>(
  node: Node,
  name: string,
  signal: AbortSignal,
  work: (stack: LockedStack) => Promise<T>,
): Promise<T> {
  await requireStack(node, name);
  return withStack(node, name, { waitMs: LOCK_WAIT_MS, signal }, async (stack) => {
    if (stack.journal.released) throw releasedFailure(name);
    if (stack.journal.frozen) await (await import("./data/copies/thaw.ts")).thaw(stack);
    return work(stack).finally(async () => {
      // It may have finished a deploy that was interrupted. What fails here is left to the next tick.
      if (!stack.journal.intent) await endSeal(stack).catch(() => undefined);
      await cleanUp(stack);
    });
  });
}

/** Prunes every stack under its own lock alone, so it works beside the daemon. */
export async function pruneStacks(node: Node, signal: AbortSignal): Promise<void> {
  for (const name of await listStacks(node.disk, node.stateDir)) {
    await withStack(node, name, { waitMs: LOCK_WAIT_MS, signal }, (stack) => cleanUp(stack, true));
  }
}

/** Why nothing is applied to a stack that is handed back, or else paused. */
export function handsOffFailure(name: string, released: boolean): Failure {
  if (released) return releasedFailure(name);
  return new Failure("STACK_PAUSED", `${name} is paused, so nothing was applied.`, {
    remedy: `Run \`tugd resume ${name}\` first.`,
  });
}

export function releasedFailure(name: string): Failure {
  return new Failure("STACK_NOT_OWNED", `${name} was handed back, so tugd no longer touches it.`, {
    remedy: `Take it over again with \`tugd adopt ${name}\`.`,
  });
}
