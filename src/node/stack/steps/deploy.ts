import { snapshotPolicy } from "../../../bundle/snapshots.ts";
import { Failure, isFailure, toFailure } from "../../../core/failure.ts";
import type { Queue } from "../../../core/queue.ts";
import { shortSha } from "../../../core/text.ts";
import { risksOf, withFailure } from "../data/snapshots/rules.ts";
import { refuseAmidMove } from "../move/due.ts";
import { hasHadItsRun, imagesBefore, movedSinceLastRun } from "../prepare/images/runs.ts";
import { keepsRunningSecrets, stillPending } from "../prepare/stage/running-secrets.ts";
import { failedResult, type StepResult } from "../result.ts";
import { keyOf, type SecretSource, type Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import type { Assigned, DeployIntent } from "../state/journal.ts";
import { type Release, readRelease } from "../state/release-record.ts";
import { activate } from "./activate.ts";
import { nextAttempt, outlastsRotation, watchForRestart } from "./attempt.ts";
import { endHelper, endSeal, helperAhead } from "./in-use.ts";
import { repairingMeanwhile } from "./repair.ts";
import type { Kept } from "./snapshot.ts";
import { recordLateEndings, type Starting } from "./start.ts";
import { waitForStopped } from "./stopped.ts";

const IMAGE_TRIES = 3;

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

/** Brings the stack to `target`. `undefined` means that the release is staged and held for its rollout or move. */
export async function deploy(
  stack: LockedStack,
  target: Target,
  options: DeployOptions,
): Promise<StepResult | undefined> {
  const { node, name } = stack;
  const { signal, supersede } = options;
  const untilPromoted = supersede ? AbortSignal.any([signal, supersede]) : signal;
  const engine = watchForRestart(node);
  let leaveQueue: (() => void) | undefined;
  let helper: Starting["helper"];
  try {
    leaveQueue = await options.deploys?.enter(untilPromoted);
    await beginPreparing(stack, target);
    // A release that is to be held has no use for it yet.
    if (!target.gate && !target.awaits) helper = await helperAhead(stack);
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
    return await node.admission.admit(name, "deploy", async (admitted) => {
      await target.gate?.confirm(release, signal);
      // A lockstep member that is confirmed goes on, whatever comes after it.
      const kept = await snapshot(stack, release, target, target.gate ? signal : untilPromoted);
      await recordIntent(stack, release, target, { earlier, data }, kept);
      // Jobs, promotion, `compose up` and health; or else the rollback.
      return activate(stack, admitted, signal, helper);
    });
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

function assign({ id, sha }: Release, { generation, origin }: Target): Assigned {
  return { release: id, sha, generation, origin };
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

/** The jobs and one-shots that `ran` for this bundle, and those of them that are `done`: their tags have not moved. */
async function runsOf(stack: LockedStack, release: Release, target: Target) {
  const { journal } = stack;
  const ran = (journal.finished[release.sha] ?? []).filter((name) =>
    hasHadItsRun(journal, release.sha, name, release.services[name]?.role === "job"),
  );
  const moved = target.retained ? [] : await movedSinceLastRun(stack, release);
  return { ran, moved, done: ran.filter((name) => !moved.includes(name)) };
}

/** A deploy that brings data keeps what that replaces, and needs no other. */
async function snapshot(stack: LockedStack, release: Release, target: Target, signal: AbortSignal): Promise<Kept> {
  const { node, paths, journal } = stack;
  if (target.data || journal.restoring || snapshotPolicy(release.manifest).mode === "off") return {};
  const { current, move } = journal;
  // What a move has just brought is still on the old node, and the stack is down until this has ended.
  if (!current && move?.role === "to" && move.generation === target.generation) return {};
  const before = current ? await readRelease(node.disk, paths, current.release).catch(() => undefined) : undefined;
  const risks = risksOf(before, release, (await runsOf(stack, release, target)).done);
  if (!risks) return {};
  const { snapshotBefore } = await import("./snapshot.ts");
  return snapshotBefore(stack, { release, before, risks, returns: target.retained !== undefined, signal });
}

async function recordIntent(
  stack: LockedStack,
  release: Release,
  target: Target,
  known: Pick<DeployIntent, "earlier" | "data">,
  kept: Kept,
): Promise<void> {
  const { finished, current } = stack.journal;
  const { ran, moved, done } = await runsOf(stack, release, target);
  const isRolledBack = current && target.retained && current.release !== release.id;
  const due = Object.entries(release.services).some(([name, { role }]) => role === "job" && !done.includes(name));
  return stack.record({
    finished: { ...finished, [release.sha]: done },
    down: null,
    swap_notes: [],
    snapshot_note: kept.note && stack.node.redactor.redact(kept.note),
    ...(isRolledBack && { snapshots: withFailure(stack.journal, current.release, stack.node.clock.now()) }),
    rotation: { ...stack.journal.rotation, ...target.rotation },
    images_before: imagesBefore(stack.journal, release, target, moved.length > 0),
    intent: {
      ...assign(release, target),
      kind: "deploy",
      // Which jobs have run is known only once the data is.
      step: due || known.data || stack.journal.restoring ? "jobs" : "switch",
      started_at: stack.node.clock.now(),
      order: keyOf(target),
      rotation: target.rotation && true,
      only_node: target.onlyNode,
      gated: target.gate !== undefined,
      ...known,
      snapshot: kept.id,
      sealed: kept.sealed,
      pending: keepsRunningSecrets(target) ? await stillPending(stack, release.manifest.entries) : undefined,
      again: ran.filter((name) => moved.includes(name)),
    },
  });
}

export async function recordSetback(stack: LockedStack, target: Target, cause: Failure): Promise<StepResult> {
  const { journal, log } = stack;
  if (cause.code === "INTERRUPTED") return failedResult(cause);
  const attempted = { ...target, order: keyOf(target) };
  const isLastTry = cause.code === "IMAGE_PENDING" && nextAttempt(stack, attempted, cause).same_code >= IMAGE_TRIES;
  const failure = isLastTry
    ? new Failure("IMAGE_NOT_FOUND", cause.message, {
        remedy: `It was tried ${IMAGE_TRIES} times. Push the image, or correct its name or the credentials, and publish again.`,
      })
    : cause;
  log.debug(`${shortSha(target.sha)} was not deployed: ${failure}`);
  const attempt = nextAttempt(stack, attempted, failure);
  // On a disk that takes no writes, the failure at hand is the one to tell.
  if (!target.rotation || !outlastsRotation(journal)) await stack.record({ attempt }).catch(() => undefined);
  return { ...failedResult(failure), dueInMs: failure.policy.retry === "republish" ? undefined : attempt.wait_ms };
}
