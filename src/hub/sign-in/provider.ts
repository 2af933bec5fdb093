// The hub's side of OpenID Connect. Only a hub that has a provider loads this file, and the library with it.
import * as oidc from "openid-client";
import { hashJson } from "../../core/canonical-json.ts";
import { Failure, isFailure, messageOf } from "../../core/failure.ts";
import { clipped } from "../../core/text.ts";
import { checkedUrl, exchange, type HttpRequest, type Server } from "../../platform/http/http.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import type { SetProviderRequest } from "../../protocol/sign-in.ts";
import { type Hub, perHub } from "../hub.ts";
import { type Claims, groupsIn, type Identity, identityOf } from "./claims.ts";
import { type Provider, redirectUriOf } from "./settings.ts";

/** What ties a provider's answer to the request for it. */
export interface Proofs {
  readonly state: string;
  readonly nonce: string;
  readonly verifier: string;
}

const TIMEOUT_MS = 10_000;
const MAX_REPLY_BYTES = 1024 * 1024;
/** Anyone may begin a sign-in, and must not be able to flood the provider. One that goes away is still noticed soon. */
const DISCOVERY_KEPT_MS = 5000;
const WELL_KNOWN = "/.well-known/openid-configuration";
const SET_AGAIN = "An admin corrects that with `tugd sign-in set`.";

const httpOf = perHub((hub) => {
  const http = undiciHttp();
  hub.stopping.addEventListener("abort", () => void http.close());
  return http;
});

const keptOf = perHub((): { key?: string; untilMs: number; client?: Promise<oidc.Configuration> } => ({ untilMs: 0 }));

function serverOf({ ca }: SetProviderRequest): Server {
  return { name: "sign-in provider", unreachable: "PROVIDER_UNAVAILABLE", ca };
}

/** Through tugd's own client, which has the CA, the proxies, the bounds, and no plain HTTP off loopback. */
function fetchFor(hub: Hub, provider: SetProviderRequest): oidc.CustomFetch {
  return async (url, { method, headers, body }) => {
    const request = { server: serverOf(provider), url, method: method as HttpRequest["method"], headers };
    const bounds = { timeoutMs: TIMEOUT_MS, maxBytes: MAX_REPLY_BYTES };
    const reply = await exchange(httpOf(hub), { ...request, ...bounds, body: body?.toString() });
    if (reply.status >= 500 || reply.status === 429)
      throw new Failure(
        "PROVIDER_UNAVAILABLE",
        `The sign-in provider at ${new URL(url).origin} answered ${reply.status}.`,
      );
    return new Response(reply.text || null, { status: reply.status, headers: reply.headers });
  };
}

async function discover(hub: Hub, provider: SetProviderRequest): Promise<oidc.Configuration> {
  const { client_id, client_secret: secret, client_auth } = provider;
  const bare = (url: string): string => url.replace(WELL_KNOWN, "").replace(/\/+$/, "");
  const document = checkedUrl(bare(provider.issuer) + WELL_KNOWN, serverOf(provider));
  const fetch = fetchFor(hub, provider);
  const options = { [oidc.customFetch]: fetch, execute: [oidc.allowInsecureRequests] };
  const found = await oidc.discovery(document, client_id, undefined, undefined, options).catch((error: unknown) => {
    const fact = `${document} is not the document of an OpenID Connect provider.`;
    throw ownCause(error) ?? new Failure("CONFIG_INVALID", fact, { remedy: `Check the issuer. ${SET_AGAIN}` });
  });
  const server = found.serverMetadata();
  // This also refuses Entra's `common`, where anybody's own tenant could name any group.
  if (bare(server.issuer) !== bare(provider.issuer)) {
    const fact = `The provider at ${provider.issuer} calls itself ${clipped(server.issuer, 300)}.`;
    throw new Failure("CONFIG_INVALID", fact, { remedy: `Its issuer must be that, for one tenant. ${SET_AGAIN}` });
  }
  for (const endpoint of [server.authorization_endpoint, server.token_endpoint])
    checkedUrl(endpoint ?? "", serverOf(provider));
  const canPost = server.token_endpoint_auth_methods_supported?.includes("client_secret_post");
  const send =
    (client_auth ?? (canPost ? "post" : "basic")) === "post" ? oidc.ClientSecretPost : oidc.ClientSecretBasic;
  const client = new oidc.Configuration(server, client_id, undefined, secret ? send(secret) : oidc.None());
  client[oidc.customFetch] = fetch;
  oidc.allowInsecureRequests(client);
  // Authentik publishes no key until it is given one. The token then rests on TLS alone, as the standard allows.
  if (server.id_token_signing_alg_values_supported?.some((alg) => !alg.startsWith("HS")) !== false)
    oidc.enableNonRepudiationChecks(client);
  return client;
}

function clientOf(hub: Hub, provider: Provider): Promise<oidc.Configuration> {
  const [kept, key] = [keptOf(hub), hashJson(provider)];
  if (kept.client && kept.key === key && hub.clock.elapsed() < kept.untilMs) return kept.client;
  const client = discover(hub, provider);
  Object.assign(kept, { key, client, untilMs: hub.clock.elapsed() + DISCOVERY_KEPT_MS });
  return client;
}

/** Tries the address and the client's secret, so that a slip shows now and not at someone's sign-in. */
export async function vetProvider(hub: Hub, request: SetProviderRequest): Promise<Provider> {
  const client = await discover(hub, request);
  const redirect_uri = redirectUriOf(hub, request);
  const trial = { code: "tugd-trial", code_verifier: oidc.randomPKCECodeVerifier(), redirect_uri };
  const answer: unknown = await oidc.genericGrantRequest(client, "authorization_code", trial).catch((error) => error);
  const away = ownCause(answer);
  if (away) throw away;
  if (refusesClient(answer)) {
    throw new Failure("CONFIG_INVALID", "The provider does not accept that client id and secret.", {
      remedy: `Check both, that the client has the redirect address ${redirect_uri}, and perhaps --client-auth.`,
    });
  }
  // Okta names groups only for this scope, and Keycloak, Entra and Google refuse a scope that they do not have.
  const groups = client.serverMetadata().scopes_supported?.includes("groups") ? ["groups"] : [];
  return { ...request, scopes: [...new Set(["openid", ...(request.scopes ?? ["email", "profile", ...groups])])] };
}

export async function authorizationUrl(
  hub: Hub,
  provider: Provider,
  proofs: Proofs,
  askAgain = false,
): Promise<string> {
  return oidc.buildAuthorizationUrl(await clientOf(hub, provider), {
    redirect_uri: redirectUriOf(hub, provider),
    scope: provider.scopes.join(" "),
    state: proofs.state,
    nonce: proofs.nonce,
    code_challenge: await oidc.calculatePKCECodeChallenge(proofs.verifier),
    code_challenge_method: "S256",
    ...(askAgain && { prompt: "login" }),
  }).href;
}

/** Trades the code in the provider's `answer` for who signed in. None of the provider's tokens is kept. */
export async function identify(hub: Hub, provider: Provider, answer: string, proofs: Proofs): Promise<Identity> {
  const client = await clientOf(hub, provider);
  const fail = (error: unknown): never => {
    throw failureOf(hub, error);
  };
  const checks = { expectedState: proofs.state, expectedNonce: proofs.nonce, pkceCodeVerifier: proofs.verifier };
  const url = new URL(`${redirectUriOf(hub, provider)}?${answer}`);
  const tokens = await oidc.authorizationCodeGrant(client, url, checks).catch(fail);
  const token = tokens.claims() as oidc.IDToken;
  const hasGroups = groupsIn(token, provider.groups_claim) !== undefined;
  if ((hasGroups && "email_verified" in token) || !client.serverMetadata().userinfo_endpoint)
    return identityOf([token], provider.groups_claim);
  // Entra's userinfo is on another host, which a hub may not reach, and has nothing that decides a role.
  const more: Claims = await oidc
    .fetchUserInfo(client, tokens.access_token, token.sub)
    .catch((error: unknown) => (hasGroups ? {} : fail(error)));
  return identityOf([token, more], provider.groups_claim);
}

/** What tugd's HTTP client threw, which the library wraps. Its remedies are about a node's or a command's flags. */
function ownCause(error: unknown): Failure | undefined {
  if (!isFailure(error)) return error instanceof Error ? ownCause(error.cause) : undefined;
  const remedy = error.remedy?.includes("--hub-ca")
    ? "If a private CA signed its certificate, an admin gives that to `tugd sign-in set` with --ca."
    : "Try again in a while. Tokens work meanwhile.";
  return new Failure(error.code, error.message, { remedy });
}

function refusesClient(error: unknown): boolean {
  if (error instanceof oidc.WWWAuthenticateChallengeError) return error.status === 401;
  return error instanceof oidc.ResponseBodyError && (error.error === "invalid_client" || error.status === 401);
}

/** Anyone can put a description into a link to the hub, so that goes to the log, and to no page. */
function failureOf(hub: Hub, error: unknown): Failure {
  const away = ownCause(error);
  if (away) return away;
  const isRefusal = error instanceof oidc.AuthorizationResponseError || error instanceof oidc.ResponseBodyError;
  const reason = isRefusal
    ? `${error.error}: ${error.error_description ?? "no description"}`
    : messageOf((error instanceof Error && error.cause instanceof Error && error.cause) || error);
  hub.log.warn(`A sign-in failed: ${JSON.stringify(clipped(reason, 500))}`);
  const remedy = "Try again. If it fails again, the hub's log has the reason.";
  if (isRefusal && error.error === "invalid_client")
    return new Failure("CONFIG_INVALID", "The provider no longer accepts the hub's secret.", { remedy: SET_AGAIN });
  const fact = isRefusal
    ? `The provider did not sign you in (${/^\w{1,40}$/.exec(error.error)?.[0] ?? "no reason"}).`
    : "The provider's answer did not pass the hub's checks.";
  return new Failure("UNAUTHENTICATED", fact, { remedy });
}
