import { Failure, isFailure } from "../../core/failure.ts";
import { createQueue } from "../../core/queue.ts";
import type { Secret } from "../../core/secret.ts";
import { lookUp, renew } from "../../platform/vault/tokens.ts";
import type { LeaseReason } from "../../protocol/credentials.ts";
import type { TokenFacts } from "./files.ts";
import { logInWithGrant, logInWithLease, type Parts, resumeLease } from "./logins.ts";
import { loadNodeKey } from "./node-key.ts";
import { isCapped, renewalDue } from "./timing.ts";

export const ENROL =
  "Run `tugd node add NODE --env ENV` against the hub, and give its join string to `tugd enroll` here.";

/** A request that was answered with a 401. */
export class Rejected {
  readonly reason: string;

  constructor(reason: string) {
    this.reason = reason;
  }
}

/** The ways to a new token, in the order in which a node tries them. Each is tried once for a request. */
type Way = "grant" | "key";

/** Gets the node a token that the hub accepts. Only one change of token is under way at a time. */
export class Tokens {
  readonly #parts: Parts;
  readonly #queued = createQueue();

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Runs `send` with the node's token, and again with a new one if it is rejected. */
  authorized<T>(send: (token: Secret) => Promise<T | Rejected>, signal?: AbortSignal): Promise<T> {
    return this.#authorized(send, (work) => this.#queued(work), signal);
  }

  /** Leases a token, if `wanted` still says so when this call's turn comes and the last lease is old enough. */
  lease(reason: LeaseReason, wanted: () => Promise<boolean>, signal?: AbortSignal): Promise<void> {
    const parts = this.#parts;
    const ask = async (token: Secret): Promise<Secret | Rejected> => {
      // Recovering from a 401 may just have taken a lease, and then this one is needless.
      if ((await parts.holds.leftMs("spacing")) > 0) return token;
      const key = await loadNodeKey(parts.node);
      return logInWithLease(parts, () => parts.issuer.lease(token, key, reason, signal), signal).catch(asRejected);
    };
    return this.#queued(async () => {
      if (!(await wanted()) || (await resumeLease(parts, signal))) return;
      await this.#authorized(ask, (work) => work(), signal);
    });
  }

  /** Replaces a token that the vault no longer knows. */
  async replaceDead(dead: Secret, signal?: AbortSignal): Promise<void> {
    await this.#queued(() => this.#replace(dead, ["grant", "key"], "The vault no longer accepts its token.", signal));
  }

  async #authorized<T>(
    send: (token: Secret) => Promise<T | Rejected>,
    queued: (work: () => Promise<Secret>) => Promise<Secret>,
    signal?: AbortSignal,
  ): Promise<T> {
    const { files, inFlight } = this.#parts;
    const ways: Way[] = ["grant", "key"];
    let token = (await files.token()) ?? (await queued(() => this.#replace(undefined, ways, undefined, signal)));
    for (;;) {
      const used = token;
      const result = await inFlight.using(used, () => send(used));
      if (!(result instanceof Rejected)) return result;
      token = await queued(() => this.#replace(used, ways, result.reason, signal));
    }
  }

  /** Takes from `ways` those that it tries. `why` is the reason that the old token will not do. */
  async #replace(old: Secret | undefined, ways: Way[], why: string | undefined, signal?: AbortSignal): Promise<Secret> {
    const stored = await this.#parts.files.token();
    if (stored && stored.reveal() !== old?.reveal()) return stored;
    const reasons = why ? [why] : [];
    for (let way = ways.shift(); way; way = ways.shift()) {
      const attempt = way === "grant" ? this.#byGrant(signal) : this.#byKey(old, signal);
      const result = await attempt.catch(asRejected);
      if (result instanceof Rejected) reasons.push(result.reason);
      else if (result) return result;
    }
    if (reasons.length === 0) {
      throw new Failure("AGENT_NOT_ENROLLED", "This node has neither a token nor a grant.", { remedy: ENROL });
    }
    throw new Failure("AGENT_UNAUTHENTICATED", `This node is not accepted. ${[...new Set(reasons)].join(" ")}`, {
      remedy: `If that lasts, enrol it again. ${ENROL}`,
    });
  }

  async #byGrant(signal?: AbortSignal): Promise<Secret | undefined> {
    const grant = await this.#parts.files.grant();
    return grant && logInWithGrant(this.#parts, grant, signal);
  }

  async #byKey(old: Secret | undefined, signal?: AbortSignal): Promise<Secret | undefined> {
    const parts = this.#parts;
    const { issuer, holds, vault } = parts;
    const resumed = await resumeLease(parts, signal);
    if (resumed) return resumed;
    const key = await loadNodeKey(parts.node);
    const challenge = key && (await holds.honouring("hub", () => issuer.challenge(signal)));
    if (!key || !challenge) return undefined;
    // A lease is taken ahead of time only if the token is really dead. If the vault still knows it, the 401 was a stray
    // one.
    const early = (await holds.leftMs("spacing")) > 0;
    if (early && old && (await lookUp(vault, old, signal))) return undefined;
    const token = await logInWithLease(parts, () => issuer.recover(key, challenge, signal), signal);
    parts.node.log.info("Got a new token by signing the hub's challenge with this node's key.");
    return token;
  }
}

function asRejected(error: unknown): Rejected {
  if (isFailure(error, "AGENT_UNAUTHENTICATED")) return new Rejected(error.message);
  throw error;
}

const RETRY_MS = 60_000;

/** Keeps the token alive. It makes no request while the token's TTL is known to be high. */
export async function keepTokenAlive(parts: Parts, tokens: Tokens, signal?: AbortSignal): Promise<void> {
  const { files, holds, inFlight } = parts;
  const token = await files.token();
  if (!token || (await inFlight.using(token, () => prolong(parts, token, signal)))) return;
  if ((await holds.leftMs("upkeep")) > 0) return;
  try {
    await tokens.lease("renew", async () => (await files.token())?.reveal() === token.reveal(), signal);
  } catch (error) {
    await holds.start("upkeep", RETRY_MS);
    throw error;
  }
}

/** Whether the token will last, after a renewal if that is due. */
async function prolong(parts: Parts, token: Secret, signal?: AbortSignal): Promise<boolean> {
  const { node, files, vault } = parts;
  const facts = (await files.factsOf(token)) ?? (await learn(parts, token, signal));
  if (!facts) return false;
  const nowMs = node.clock.now();
  if (!renewalDue(facts, nowMs)) return true;
  const ttlS = await renew(vault, token, signal);
  if (ttlS === undefined) return false;
  await files.noteFacts(token, { ...facts, ttl_s: ttlS, seen_at: nowMs });
  return !isCapped(facts, ttlS);
}

/** For a token that this agent did not get itself, or whose facts a crash lost. */
async function learn(
  { node, files, vault }: Parts,
  token: Secret,
  signal?: AbortSignal,
): Promise<TokenFacts | undefined> {
  const nowMs = node.clock.now();
  const found = await lookUp(vault, token, signal);
  if (!found) return undefined;
  const ttlS = found.ttl ?? 0;
  const facts = { leased: false, full_ttl_s: found.creation_ttl ?? ttlS, ttl_s: ttlS, seen_at: nowMs };
  await files.noteFacts(token, facts);
  return facts;
}
