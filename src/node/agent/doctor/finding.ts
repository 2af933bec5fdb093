import { toFailure } from "../../../core/failure.ts";

export interface Checked {
  readonly status: "ok" | "warn" | "fail" | "skip";
  readonly detail: string;
  readonly code?: string | undefined;
  readonly remedy?: string | undefined;
}

export interface Finding extends Checked {
  readonly name: string;
}

export const ok = (detail: string): Checked => ({ status: "ok", detail });
export const skip = (detail: string): Checked => ({ status: "skip", detail });
export const warn = (detail: string, remedy: string): Checked => ({ status: "warn", detail, remedy });
export const fail = (detail: string, remedy: string): Checked => ({ status: "fail", detail, remedy });

export function failed(error: unknown): Checked {
  const { code, message, remedy } = toFailure(error);
  return { status: "fail", code, detail: message, remedy: remedy ?? "Correct that, and run `tugd doctor` again." };
}
