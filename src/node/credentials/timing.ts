import type { Hold, TokenFacts } from "./files.ts";

/** Servers allow five leases an hour; this leaves one over for a recovery. */
export const LEASE_SPACING_MS = 15 * 60_000;
/** Long enough for the next tick to come, and for a refused renewal to be made up for. */
const LOW_TTL_MS = 10 * 60_000;
/** Vault counts whole seconds. */
const ROUNDING_S = 2;

export function holdFor(ms: number, nowMs: number): Hold {
  return { from: nowMs, until: nowMs + ms };
}

/** How much of a hold is left. One that began in the future was stored under a wrong clock, and binds nobody. */
export function remainingMs(hold: Hold | undefined, nowMs: number): number {
  return hold && hold.from <= nowMs + LOW_TTL_MS ? Math.max(0, hold.until - nowMs) : 0;
}

export function ttlMs(facts: TokenFacts, nowMs: number): number {
  if (facts.full_ttl_s === 0) return Number.POSITIVE_INFINITY;
  return Math.max(0, facts.seen_at + facts.ttl_s * 1000 - nowMs);
}

export function renewalDue(facts: TokenFacts, nowMs: number): boolean {
  if (facts.full_ttl_s === 0) return false;
  const clockWentBack = nowMs < facts.seen_at;
  return clockWentBack || ttlMs(facts, nowMs) < Math.max((facts.full_ttl_s * 1000) / 2, LOW_TTL_MS);
}

/** Vault does not tell a token's maximum TTL. It shows as a renewal that gives less than the last. */
export function isCapped(facts: TokenFacts, renewedTtlS: number): boolean {
  return renewedTtlS < facts.full_ttl_s - ROUNDING_S;
}
