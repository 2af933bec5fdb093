import { formatAge } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import { authReplySchema, lookupReplySchema, type TokenLookup } from "../../protocol/vault.ts";
import { clockSkewMs, type HttpReply } from "../http/http.ts";
import { mountPart, unexpectedReply, type Vault, vaultReason } from "./vault.ts";

export interface Login {
  readonly mount: string;
  readonly role?: string | undefined;
  readonly jwt: Secret;
  readonly headers?: Readonly<Record<string, string>> | undefined;
}

export interface Issued {
  readonly token: Secret;
  /** 0 for a token that never expires. */
  readonly ttlS: number;
  readonly meta: Readonly<Record<string, unknown>>;
}

/** Vault's own allowance for clocks that differ. */
const CLOCK_LEEWAY_MS = 60_000;

/** Trades a JWT for a token. A refusal is AGENT_UNAUTHENTICATED, or CLOCK_WRONG where the clocks explain it. */
export async function logIn(vault: Vault, login: Login, nowMs: number, signal?: AbortSignal): Promise<Issued> {
  const { mount, role, jwt, headers } = login;
  const json = { role, jwt: jwt.reveal() };
  const reply = await vault({ method: "POST", route: `auth/${mountPart(mount)}/login`, json, headers, signal });
  if (reply.status >= 400) {
    const refusal = `The vault refused the login at auth/${mount}: ${vaultReason(reply)}.${likelyCause(jwt, reply, nowMs)}`;
    throw clockFailure(jwt, reply, nowMs) ?? new Failure("AGENT_UNAUTHENTICATED", refusal);
  }
  const auth = authReplySchema.safeParse(reply.json).data?.auth;
  if (!auth?.client_token) throw unexpectedReply(reply);
  return { token: new Secret(auth.client_token), ttlS: auth.lease_duration ?? 0, meta: auth.metadata ?? {} };
}

function likelyCause(jwt: Secret, { status }: HttpReply, nowMs: number): string {
  if (status === 403) return " That mount may be missing (`tugd hub vault-setup` makes it), or the node revoked.";
  const agoMs = nowMs - validityOf(jwt).untilMs;
  return agoMs > 0
    ? ` The JWT expired ${formatAge(agoMs)} ago; if it is newer than that, the hub's clock is wrong.`
    : "";
}

/** The hub dates a JWT and the vault judges it, so a refusal may be the fault of either clock. */
function clockFailure(jwt: Secret, reply: HttpReply, nowMs: number): Failure | undefined {
  const aheadMs = clockSkewMs(reply.headers, nowMs) ?? 0;
  const vaultMs = nowMs - aheadMs;
  const { fromMs, untilMs } = validityOf(jwt);
  const early = fromMs - vaultMs > CLOCK_LEEWAY_MS;
  const lateOnlyThere = untilMs < vaultMs && untilMs > nowMs && -aheadMs > CLOCK_LEEWAY_MS;
  if (!early && !lateOnlyThere) return undefined;
  const verdict = early ? `is not valid for another ${formatAge(fromMs - vaultMs)}` : "has already expired";
  const clocks = `which says ${new Date(vaultMs).toISOString()}; this host's says ${new Date(nowMs).toISOString()}`;
  return new Failure("CLOCK_WRONG", `The hub's JWT ${verdict} by the vault's clock, ${clocks}.`, {
    remedy:
      "Set the clocks of the hub, the vault and this host (`timedatectl set-ntp true`). If the hub's was wrong when this node was added, add and enrol it again.",
  });
}

/** When a JWT says it is valid, unverified: only for explaining a refusal. NaN where it does not say. */
export function validityOf(jwt: Secret): { fromMs: number; untilMs: number } {
  try {
    const claims = JSON.parse(Buffer.from(jwt.reveal().split(".")[1] ?? "", "base64url").toString());
    return { fromMs: Number(claims.nbf ?? claims.iat) * 1000, untilMs: Number(claims.exp) * 1000 };
  } catch {
    return { fromMs: Number.NaN, untilMs: Number.NaN };
  }
}

/** `undefined` when the token is expired, revoked or unknown. */
export async function lookUp(vault: Vault, token: Secret, signal?: AbortSignal): Promise<TokenLookup | undefined> {
  const reply = await vault({ method: "GET", route: "auth/token/lookup-self", token, signal });
  if (reply.status === 403 || reply.status === 401) return undefined;
  const parsed = lookupReplySchema.safeParse(reply.json);
  if (reply.status !== 200 || !parsed.success) throw unexpectedReply(reply);
  return parsed.data.data;
}

/** The token's new TTL in seconds, or `undefined` when the vault will not renew it. */
export async function renew(vault: Vault, token: Secret, signal?: AbortSignal): Promise<number | undefined> {
  const reply = await vault({ method: "POST", route: "auth/token/renew-self", token, json: {}, signal });
  if (reply.status >= 400) return undefined;
  const parsed = authReplySchema.safeParse(reply.json);
  if (!parsed.success) throw unexpectedReply(reply);
  return parsed.data.auth.lease_duration || undefined;
}

/** A token that the vault refuses is already as good as revoked. */
export async function revoke(vault: Vault, token: Secret): Promise<void> {
  await vault({ method: "POST", route: "auth/token/revoke-self", token, json: {} });
}
