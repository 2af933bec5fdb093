import { Failure, toFailure } from "../../../core/failure.ts";
import type { Wait } from "../../../protocol/rules.ts";
import { failedResult, type StepResult } from "../result.ts";
import { keyOf, type Target } from "../spec.ts";
import type { LockedStack } from "../stack.ts";
import { nextAttempt } from "./attempt.ts";
import type { DeployOptions } from "./deploy.ts";
import { recordSetback } from "./setback.ts";

/** Enters the wait as the revision's attempt. It is no try, so the deploy begins as soon as the gate opens. */
export async function noteWait(
  stack: LockedStack,
  target: Target,
  { code, detail }: Wait,
  options: DeployOptions,
): Promise<StepResult> {
  const { attempt: last } = stack.journal;
  const isFirst = last?.order !== keyOf(target) || last.failure.code !== code;
  if (code === "WINDOW_CLOSED" && isFirst) {
    const refusal = await lookAhead(stack, target, options).then(() => undefined, toFailure);
    // Anything else may have passed by the time that the window opens.
    if (refusal?.policy.retry === "republish") return recordSetback(stack, target, refusal);
  }
  const failure = new Failure(code, detail);
  const attempt = nextAttempt(stack, { ...target, order: keyOf(target) }, failure);
  await stack.record({ attempt: { ...attempt, tries: 0, wait_ms: 0 } });
  return failedResult(failure);
}

/** A window may be days away. So a revision is refused now, and its tags get the meaning that they had at its publish. */
async function lookAhead(stack: LockedStack, target: Target, options: DeployOptions): Promise<void> {
  const { render } = await import("../prepare/prepare.ts");
  const { pinAhead } = await import("../prepare/images/agree.ts");
  await stack.node.disk.remove(stack.paths.staging);
  await stack.node.disk.makeFolder(stack.paths.staging);
  await pinAhead(stack, await render(stack, target, options), target, options.signal);
}
