import { formatAge } from "../../core/duration.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import type { CredentialFiles, HoldName } from "./files.ts";
import { holdFor, remainingMs } from "./timing.ts";

/** Waits that outlast the process. */
export interface Holds {
  leftMs(name: HoldName): Promise<number>;
  start(name: HoldName, ms: number): Promise<void>;
  /** Makes a call unless that server's `Retry-After` still holds, and remembers the next one. */
  honouring<T>(server: "hub" | "vault", call: () => Promise<T>): Promise<T>;
}

export function storedHolds(files: CredentialFiles, clock: Clock): Holds {
  const holds: Holds = {
    leftMs: async (name) => remainingMs((await files.ledger()).holds[name], clock.now()),
    start: (name, ms) => files.update((ledger) => ({ holds: { ...ledger.holds, [name]: holdFor(ms, clock.now()) } })),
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
