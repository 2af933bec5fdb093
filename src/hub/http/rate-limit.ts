import { Failure } from "../../core/failure.ts";
import { type Hub, perHub } from "../hub.ts";

const REFILL_MS = 10_000;

/** By actor, so there is at most one entry for each node and token. */
const bucketsOf = perHub(() => new Map<string, { left: number; at: number }>());

export function spendRequest(hub: Hub, actor: string): void {
  const burst = hub.settings.limits[actor.startsWith("node:") ? "node_requests" : "operator_requests"];
  const now = hub.clock.elapsed();
  const bucket = bucketsOf(hub).get(actor) ?? { left: burst, at: now };
  const left = Math.min(burst, bucket.left + ((now - bucket.at) * burst) / REFILL_MS);
  if (left < 1) {
    throw new Failure("RATE_LIMITED", `${actor} has sent more than ${burst} requests in ${REFILL_MS / 1000} s.`, {
      remedy: "Try again in a moment.",
      retryAfterMs: Math.ceil(((1 - left) * REFILL_MS) / burst),
    });
  }
  bucketsOf(hub).set(actor, { left: left - 1, at: now });
}
