import { Failure } from "../../../core/failure.ts";
import { shortSha } from "../../../core/text.ts";
import { failedResult, type StepResult } from "../result.ts";
import { keyOf, type Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import { nextAttempt, outlastsRotation } from "./attempt.ts";

const IMAGE_TRIES = 3;

/** Enters a deploy that could not begin as the revision's attempt. */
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
