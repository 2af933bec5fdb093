import type { Failure } from "../../core/failure.ts";
import { EXIT } from "../../core/failures/policy.ts";
import type { TickResult } from "./tick.ts";

const GRAVEST_FIRST: readonly number[] = [EXIT.configuration, EXIT.failed, EXIT.temporary];

/** A laptop is often offline, and that is no fault. */
export function isExcused(failure: Failure, laptopMode: boolean): boolean {
  return laptopMode && failure.unreachable;
}

/** The tick's exit code, and the failure that decided it. */
export function verdictOf(
  { outcomes, failures }: TickResult,
  laptopMode: boolean,
): { exitCode: number; failure?: Failure | undefined } {
  const counted = [...failures, ...outcomes.flatMap((outcome) => outcome.failure ?? [])].filter(
    (failure) => !isExcused(failure, laptopMode),
  );
  const codes = counted.map((failure) => failure.policy.exitCode);
  if (outcomes.some(({ result }) => result === "failed")) codes.push(EXIT.failed);
  const exitCode = GRAVEST_FIRST.find((code) => codes.includes(code)) ?? (codes.length > 0 ? EXIT.failed : EXIT.done);
  return { exitCode, failure: counted.find((failure) => failure.policy.exitCode === exitCode) };
}
