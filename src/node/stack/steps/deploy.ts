import { Failure, toFailure } from "../../../core/failure.ts";
import { shortSha } from "../../../core/text.ts";
import { nextAttempt, orderKey } from "../next-step.ts";
import { imagesBefore, movedSinceLastRun } from "../prepare/images/runs.ts";
import { keepsRunningSecrets, stillPending } from "../prepare/stage/running-secrets.ts";
import { failedResult, type StepResult, storeFailure } from "../result.ts";
import type { SecretSource, Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import type { Assigned } from "../state/journal.ts";
import type { Release } from "../state/release-record.ts";
import { activate } from "./activate.ts";
import { recordLateEndings } from "./start.ts";
import { waitForStopped } from "./stopped.ts";

const IMAGE_TRIES = 3;

export interface DeployOptions {
  readonly secrets: SecretSource | undefined;
  readonly signal: AbortSignal;
  readonly supersede?: AbortSignal | undefined;
}

/** Brings the stack to `target`. `undefined` means that the release is staged and held for its rollout. */
export async function deploy(
  stack: LockedStack,
  target: Target,
  options: DeployOptions,
): Promise<StepResult | undefined> {
  const { signal, supersede } = options;
  const untilPromoted = supersede ? AbortSignal.any([signal, supersede]) : signal;
  try {
    const { attempt } = stack.journal;
    // The first try has met the refusals and pulled the images. Later ones cost no lease while they still have to wait.
    if (attempt?.order === orderKey(target) && attempt.failure.code === "CONTAINER_STOPPED")
      await waitForStopped(stack);
    const { prepare } = await import("../prepare/prepare.ts");
    const release = await prepare(stack, target, { ...options, signal: untilPromoted });
    if (!(await cleared(stack, release, target, untilPromoted))) return undefined;
    untilPromoted.throwIfAborted();
    await waitForStopped(stack);
    const earlier = await recordLateEndings(stack);
    return await stack.node.admission.admit(stack.name, "deploy", async (admitted) => {
      await target.gate?.confirm(release, signal);
      await recordIntent(stack, release, target, earlier);
      return activate(stack, admitted, signal);
    });
  } catch (error) {
    return remember(stack, target, toFailure(error));
  }
}

function assign({ id, sha }: Release, { generation, origin }: Target): Assigned {
  return { release: id, sha, generation, origin };
}

async function cleared(stack: LockedStack, release: Release, target: Target, signal: AbortSignal): Promise<boolean> {
  if (!target.gate) return true;
  const { held } = stack.journal;
  if (held?.release !== release.id || held.generation !== target.generation) {
    await stack.record({ held: assign(release, target), attempt: null });
    stack.log.info(`Holding ${shortSha(release.sha)} until its rollout is cleared.`);
  }
  return target.gate.cleared(release, signal);
}

async function recordIntent(stack: LockedStack, release: Release, target: Target, earlier: string[]): Promise<void> {
  const { current, finished } = stack.journal;
  // After a `down` the containers start from nothing, so one-shots run again; jobs stay once per bundle.
  const ran = (finished[release.sha] ?? []).filter((name) => current || release.services[name]?.role === "job");
  const moved = target.retained ? [] : await movedSinceLastRun(stack, release);
  const done = ran.filter((name) => !moved.includes(name));
  const due = Object.entries(release.services).some(([name, { role }]) => role === "job" && !done.includes(name));
  return stack.record({
    finished: { ...finished, [release.sha]: done },
    down: null,
    images_before: imagesBefore(stack.journal, release, target, moved.length > 0),
    intent: {
      ...assign(release, target),
      kind: "deploy",
      step: due ? "jobs" : "switch",
      started_at: stack.node.clock.now(),
      order: orderKey(target),
      gated: target.gate !== undefined,
      earlier,
      pending: keepsRunningSecrets(target) ? await stillPending(stack, release.manifest.entries) : undefined,
      again: ran.filter((name) => moved.includes(name)),
    },
  });
}

async function remember(stack: LockedStack, target: Target, cause: Failure): Promise<StepResult> {
  const { node, journal, log } = stack;
  if (cause.code === "INTERRUPTED") return failedResult(cause, target);
  const order = orderKey(target);
  const before =
    journal.attempt?.order === order && journal.attempt.failure.code === cause.code ? journal.attempt.same_code : 0;
  const failure =
    cause.code === "IMAGE_PENDING" && before + 1 >= IMAGE_TRIES
      ? new Failure("IMAGE_NOT_FOUND", cause.message, {
          remedy: `It was tried ${IMAGE_TRIES} times. Push the image, or correct its name or the credentials, and publish again.`,
        })
      : cause;
  log.debug(`${shortSha(target.sha)} was not deployed: ${failure}`);
  const setback = { order, sha: target.sha, failure: storeFailure(stack, failure), retryAfterMs: failure.retryAfterMs };
  const attempt = { ...nextAttempt(journal, setback, node.clock.now(), node.random), gated: target.gate && true };
  // On a disk that takes no writes, the failure at hand is the one to tell.
  await stack.record({ attempt }).catch(() => undefined);
  return {
    ...failedResult(failure, target),
    dueInMs: failure.policy.retry === "republish" ? undefined : attempt.wait_ms,
  };
}
