import type { Secret } from "../../core/secret.ts";
import { lookUp, renew } from "../../platform/vault/tokens.ts";
import type { TokenFacts } from "./files.ts";
import type { Parts } from "./logins.ts";
import { isCapped, renewalDue } from "./timing.ts";
import type { Tokens } from "./tokens.ts";

const RETRY_MS = 60_000;

/** Keeps the token alive. It makes no request while the token's TTL is known to be high. */
export async function keepUp(parts: Parts, tokens: Tokens, signal?: AbortSignal): Promise<void> {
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
