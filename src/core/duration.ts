import { Failure } from "./failure.ts";

/** A longer timer would fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

const UNIT_MS: Record<string, number> = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const PART = /(\d+(?:\.\d+)?)(ms|[dhms])/g;

/** Reads `90s`, `15m` or `1h30m`. A bare number is seconds. */
export function parseDurationMs(text: string): number {
  const spelt = /^\d+(\.\d+)?$/.test(text) ? `${text}s` : text;
  if (spelt === "" || spelt.replace(PART, "") !== "") {
    throw new Failure("USAGE", `${JSON.stringify(text)} is not a duration.`, {
      remedy: "Write it like 30s, 15m or 2h.",
    });
  }
  const parts = [...spelt.matchAll(PART)].map(([, count, unit]) => Number(count) * (UNIT_MS[unit ?? ""] ?? 0));
  return Math.round(parts.reduce((sum, part) => sum + part, 0));
}

/** A duration in its largest whole unit, such as `3m`. */
export function formatAge(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).find(([name, unitMs]) => name === "s" || ms >= unitMs) ?? ["s", 1000];
  return `${Math.max(0, Math.floor(ms / size))}${unit}`;
}

/** Doubles from `firstMs` up to `capMs`, less up to half, so that a fleet does not retry in step. */
export function backoffMs(attempt: number, bounds: { firstMs: number; capMs: number }, random: () => number): number {
  const ceiling = Math.min(bounds.capMs, bounds.firstMs * 2 ** Math.max(0, attempt - 1));
  return Math.round(ceiling * (0.5 + random() / 2));
}
