import type { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import type { Node } from "../stack/node.ts";
import type { StackResult } from "../stack/result.ts";

/** A laptop is often offline, and that is no fault. */
export function isExcused(failure: Failure, laptopMode: boolean): boolean {
  return laptopMode && failure.unreachable;
}

export function logFailure({ log, config }: Node, failure: Failure): void {
  const { code } = failure;
  if (isExcused(failure, config.laptop_mode)) log.info(`Offline, in laptop mode. ${failure.message}`, { code });
  else log[failure.temporary ? "warn" : "error"](String(failure), { code });
}

export function logResult({ log }: Node, { stack, result, sha, failure, detail }: StackResult): void {
  const level = result === "failed" ? "error" : failure ? "warn" : "info";
  const unnamed = sha && !detail.includes(shortSha(sha));
  const message = [unnamed ? `${result} ${shortSha(sha)}` : result, detail].filter(Boolean).join(": ");
  log[level](message, { stack, result, sha, code: failure?.code });
}
