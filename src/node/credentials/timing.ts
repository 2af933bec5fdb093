import { formatAge } from "../../core/duration.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import type { CredentialFiles, Hold, HoldName, TokenFacts } from "./files.ts";

/** Servers allow five leases an hour; this leaves one over for a recovery. */
export const LEASE_SPACING_MS = 15 * 60_000;
/** Long enough for the next tick to come, and for a refused renewal to be made up for. */
const LOW_TTL_MS = 10 * 60_000;
/** Vault counts whole seconds. */
const ROUNDING_S = 2;

export function holdFor(ms: number, nowMs: number): Hold {
  return { from: nowMs, until: nowMs + ms };
}

/** How much of a hold is left. One that began in the future was stored under a wrong clock, and is ignored. */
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

/** Waits that outlast the process. */
export interface Holds {
  leftMs(name: HoldName): Promise<number>;
  start(name: HoldName, ms: number): Promise<void>;
  /** Makes a call unless that server's `Retry-After` still holds, and remembers the next one. */
  honouring<T>(server: "hub" | "vault", call: () => Promise<T>): Promise<T>;
}

export function storedHolds(files: CredentialFiles, clock: Clock): Holds {
  const holds: Holds = {
    leftMs: async (name) => remainingMs((await files.notes()).holds[name], clock.now()),
    start: (name, ms) => files.update((notes) => ({ holds: { ...notes.holds, [name]: holdFor(ms, clock.now()) } })),
    async honouring(server, call) {
      const retryAfterMs = await holds.leftMs(server);
      if (retryAfterMs > 0) {
        const what = server === "hub" ? "The hub gives this node no lease" : "The vault asked not to be called";
        throw new Failure("RATE_LIMITED", `${what} for another ${formatAge(retryAfterMs)}.`, { retryAfterMs });
      }
      try {
        return await call();
      } catch (error) {
        if (isFailure(error) && error.retryAfterMs) await holds.start(server, error.retryAfterMs);
        throw error;
      }
    },
  };
  return holds;
}
