import { isFailure, toFailure } from "../../../core/failure.ts";
import type { Queue } from "../../../core/queue.ts";
import { shortSha } from "../../../core/text.ts";
import { refuseAmidMove } from "../move/due.ts";
import type { StepResult } from "../result.ts";
import { keyOf, type SecretSource, type Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import type { DeployIntent } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";
import { activate } from "./activate.ts";
import { watchForRestart } from "./attempt.ts";
import { endHelper, endSeal, helperAhead } from "./in-use.ts";
import { assign, recordIntent, snapshot } from "./intent.ts";
import { repairingMeanwhile } from "./repair.ts";
import { recordSetback } from "./setback.ts";
import { recordLateEndings, type Starting } from "./start.ts";
import { waitForStopped } from "./stopped.ts";

export interface DeployOptions {
  readonly secrets: SecretSource | undefined;
  /** Stops the work at a safe point; the next tick finishes it. */
  readonly signal: AbortSignal;
  /** Abandons a deploy that has not changed anything yet. */
  readonly supersede?: AbortSignal | undefined;
  /** Asks the hub whether it still wants this spec. */
  readonly isSuperseded?: (() => Promise<boolean>) | undefined;
  /** Asks the hub whether the spec's window is still open, and throws if it is not. */
  readonly confirmOpen?: (() => Promise<void>) | undefined;
  /** Bounds how many stacks are deployed at once. */
  readonly deploys?: Pick<Queue, "enter" | "isFull"> | undefined;
  /** A person is waiting for it. */
  readonly byHand?: boolean | undefined;
}

interface UnderWay extends DeployOptions {
  /** Fires with `signal`, and with `supersede`. */
  readonly untilPromoted: AbortSignal;
  readonly helper: Starting["helper"];
}

/** The deploy, in its order. */
async function carryOut(stack: LockedStack, target: Target, options: UnderWay): Promise<StepResult | undefined> {
  const { signal, untilPromoted, helper } = options;
  const { obtain, stage } = await import("../prepare/prepare.ts");
  // Fetch, verify, refusals, secrets, render, pull and build. Nothing that runs is touched.
  const obtained = await repairingMeanwhile(stack, untilPromoted, () =>
    obtain(stack, target, { ...options, signal: untilPromoted }),
  );
  const release = await stage(stack, obtained, target);
  if (!(await cleared(stack, release, target, untilPromoted))) return undefined;
  const data = await incomingData(stack, release, target, untilPromoted);
  await options.confirmOpen?.();
  untilPromoted.throwIfAborted();
  await waitForStopped(stack);
  const earlier = await recordLateEndings(stack);
  return stack.node.admission.admit(stack.name, "deploy", async (admitted) => {
    await target.gate?.confirm(release, signal);
    // A lockstep member that is confirmed goes on, whatever comes after it.
    const kept = await snapshot(stack, release, target, target.gate ? signal : untilPromoted);
    await recordIntent(stack, release, target, { earlier, data }, kept);
    // Jobs, swaps, promotion, `compose up` and health; or else the rollback.
    return activate(stack, admitted, signal, helper);
  });
}

/** Brings the stack to `target`. `undefined` means that the release is staged and held for its rollout or move. */
export async function deploy(
  stack: LockedStack,
  target: Target,
  options: DeployOptions,
): Promise<StepResult | undefined> {
  const { signal, supersede } = options;
  const untilPromoted = supersede ? AbortSignal.any([signal, supersede]) : signal;
  const engine = watchForRestart(stack.node);
  let leaveQueue: (() => void) | undefined;
  let helper: Starting["helper"];
  try {
    leaveQueue = await options.deploys?.enter(untilPromoted);
    await beginPreparing(stack, target);
    // A release that is to be held has no use for it yet.
    if (!target.gate && !target.awaits) helper = await helperAhead(stack);
    return await carryOut(stack, target, { ...options, untilPromoted, helper });
  } catch (error) {
    if (await wasSuperseded(stack, error, options))
      return { result: "waiting", detail: `${shortSha(target.sha)} was superseded before it changed anything.` };
    // A person whose host has no engine is told so, and not kept waiting.
    const isPlain = options.byHand && !(await engine.answered);
    return await recordSetback(stack, target, toFailure(isPlain ? error : await engine.excuse(error)));
  } finally {
    leaveQueue?.();
    if (helper) await endHelper(stack, helper);
    // What fails here is left to the plan.
    if (!stack.journal.intent) await endSeal(stack).catch(() => undefined);
  }
}

async function beginPreparing(stack: LockedStack, target: Target): Promise<void> {
  const { node, paths, journal } = stack;
  if (!target.awaits) refuseAmidMove(stack);
  stack.enter("preparing");
  // The first try has met the refusals and pulled the images. Later ones cost no lease while they still have to wait.
  if (journal.attempt?.order === keyOf(target) && journal.attempt.failure.code === "CONTAINER_STOPPED")
    await waitForStopped(stack);
  // While this folder exists, the next holder of the lock knows to clean up.
  await node.disk.remove(paths.staging);
  await node.disk.makeFolder(paths.staging);
}

/** The hub gives out a bundle and its secrets only while it wants them here, so a refusal can mean a newer publish. */
async function wasSuperseded({ journal }: LockedStack, error: unknown, options: DeployOptions): Promise<boolean> {
  if (journal.intent) return false;
  if (options.supersede?.aborted) return true;
  return isFailure(error, "HUB_REFUSED", "SECRET_MISSING") && (await options.isSuperseded?.()) === true;
}

async function cleared(stack: LockedStack, release: Release, target: Target, signal: AbortSignal): Promise<boolean> {
  if (!target.gate && !target.awaits) return true;
  const { held } = stack.journal;
  if (held?.release !== release.id || held.generation !== target.generation) {
    await stack.record({ held: assign(release, target), attempt: null });
    stack.log.info(
      `Holding ${shortSha(release.sha)} until its ${target.awaits ? "move lets it start" : "rollout is cleared"}.`,
    );
  }
  return target.gate?.cleared(release, signal) ?? false;
}

async function incomingData(
  stack: LockedStack,
  release: Release,
  { data }: Target,
  signal: AbortSignal,
): Promise<DeployIntent["data"]> {
  if (!data) return undefined;
  stack.enter("data");
  return { key: data.key, ...(await repairingMeanwhile(stack, signal, () => data.obtain(stack, release, signal))) };
}
