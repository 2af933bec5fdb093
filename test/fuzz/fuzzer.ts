import { readFileSync } from "node:fs";
import type fc from "fast-check";
import { isFailure } from "../../src/core/failure.ts";
import type { FailureCode } from "../../src/core/failures/table.ts";

/** Inputs are plain JSON, so that one can be printed and replayed. */
export interface Fuzzer<Input = unknown> {
  /** What it promises, as a test's name. */
  readonly name: string;
  /** The failures that it may give. Anything else that `check` throws is a fault. */
  readonly codes: readonly FailureCode[];
  readonly inputs: fc.Arbitrary<Input>;
  readonly runs: number;
  /** Huge and deeply nested inputs, by name. Each runs once. */
  readonly extremes?: Readonly<Record<string, Input>>;
  /** `dir` is the process's own folder, to be left empty. */
  check(input: Input, dir: string): unknown;
}

/** The result, or `undefined` for a failure with one of these codes. */
export async function unlessRefused<T>(codes: readonly FailureCode[], work: () => T | Promise<T>) {
  try {
    return await work();
  } catch (error) {
    if (isFailure(error) && codes.includes(error.code)) return undefined;
    throw error;
  }
}

export function peakResidentMib(pid: number): number {
  return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0) / 1024;
}
