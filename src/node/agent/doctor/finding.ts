import { toFailure } from "../../../core/failure.ts";

export interface Verdict {
  readonly status: "ok" | "warn" | "fail" | "skip";
  readonly detail: string;
  readonly code?: string | undefined;
  readonly remedy?: string | undefined;
}

export interface Finding extends Verdict {
  readonly name: string;
}

export const ok = (detail: string): Verdict => ({ status: "ok", detail });
export const skip = (detail: string): Verdict => ({ status: "skip", detail });
export const warn = (detail: string, remedy: string): Verdict => ({ status: "warn", detail, remedy });
export const fail = (detail: string, remedy: string): Verdict => ({ status: "fail", detail, remedy });

export function failed(error: unknown): Verdict {
  const { code, message, remedy } = toFailure(error);
  return { status: "fail", code, detail: message, remedy: remedy ?? "Correct that, and run `tugd doctor` again." };
}
