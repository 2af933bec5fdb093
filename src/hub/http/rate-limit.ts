import { sha256 } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { bearerOf } from "../auth/tokens.ts";
import { type Hub, perHub } from "../hub.ts";
import type { HubRequest, Route } from "./route.ts";

type Buckets = Map<string, { left: number; at: number }>;

const REFILL_MS = 10_000;
/** Unauthenticated callers can use any number of addresses, so the tables are cleared at this size. */
const MAX_REMEMBERED = 100_000;

/** By actor, so there is at most one entry for each node and token. */
const requestsOf = perHub((): Buckets => new Map());
/** By address. */
const refusalsOf = perHub((): Buckets => new Map());
/** The hashes of tokens that have worked. */
const acceptedOf = perHub(() => new Set<string>());

function leftIn(buckets: Buckets, key: string, burst: number, now: number): number {
  const bucket = buckets.get(key);
  return bucket ? Math.min(burst, bucket.left + ((now - bucket.at) * burst) / REFILL_MS) : burst;
}

function limited(fact: string, left: number, burst: number): Failure {
  return new Failure("RATE_LIMITED", `${fact} in ${REFILL_MS / 1000} s.`, {
    remedy: "Try again in a moment.",
    retryAfterMs: Math.ceil(((1 - left) * REFILL_MS) / burst),
  });
}

export function spendRequest(hub: Hub, actor: string): void {
  const burst = hub.settings.limits[actor.startsWith("node:") ? "node_requests" : "operator_requests"];
  const at = hub.clock.elapsed();
  const left = leftIn(requestsOf(hub), actor, burst, at);
  if (left < 1) throw limited(`${actor} has sent more than ${burst} requests`, left, burst);
  requestsOf(hub).set(actor, { left: left - 1, at });
}

/**
 * Turns away an address that keeps being refused, before any database or vault lookup. Tokens that have worked still
 * pass.
 */
export function turnAwayStranger(hub: Hub, route: Route, request: HubRequest): void {
  const { address } = request;
  if (address === undefined) return;
  const burst = hub.settings.limits.refused_requests;
  const left = leftIn(refusalsOf(hub), address, burst, hub.clock.elapsed());
  if (left >= 1) return;
  const token = (route.access.open ? request.headers["x-vault-token"] : undefined) ?? bearerOf(request);
  if (token ? acceptedOf(hub).has(sha256(token)) : route.access.open && route.method === "GET") return;
  throw limited(`More than ${burst} requests from this address were refused`, left, burst);
}

/** Counts a refusal against its address, and remembers a token that worked. */
export function noteAnswer(hub: Hub, route: Route, request: HubRequest, status: number): void {
  const { address } = request;
  if (address === undefined) return;
  const [accepted, refusals, bearer] = [acceptedOf(hub), refusalsOf(hub), bearerOf(request)];
  for (const remembered of [accepted, refusals]) if (remembered.size >= MAX_REMEMBERED) remembered.clear();
  if (bearer && status < 400 && !route.access.open) accepted.add(sha256(bearer));
  if (bearer && status === 401) accepted.delete(sha256(bearer));
  // The built-in store refuses as Vault does.
  if (status === 401 || (route.access.open && (status === 400 || status === 403))) countRefusal(hub, address);
}

/** Gives what was left before. */
function countRefusal(hub: Hub, address: string): number {
  const at = hub.clock.elapsed();
  const left = leftIn(refusalsOf(hub), address, hub.settings.limits.refused_requests, at);
  refusalsOf(hub).set(address, { left: Math.max(0, left - 1), at });
  return left;
}

/** For an open route that costs more than a lookup: each request counts as a refused one. */
export function spendAsStranger(hub: Hub, { address }: HubRequest): void {
  const burst = hub.settings.limits.refused_requests;
  const left = address === undefined ? burst : countRefusal(hub, address);
  if (left < 1) throw limited(`More than ${burst} requests from this address had no credential`, left, burst);
}
