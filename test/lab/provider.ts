import { generateKeyPairSync } from "node:crypto";
import { exchange } from "../../src/platform/http/http.ts";
import { undiciHttp } from "../../src/platform/http/undici.ts";
import { certificate, listen } from "../platform/servers.ts";

export type Provider = Awaited<ReturnType<typeof startProvider>>;
export type Account = ReturnType<Provider["add"]>;

const FORM = `<!doctype html><html lang="en"><title>Provider</title>
<form method="post"><label>Account <input name="account" autofocus></label><button>Go</button></form>`;

/**
 * `oidc-provider` on loopback, with TLS from a CA of its own and a client for the hub at `hubUrl`. Its login page takes
 * any account that `add` has made. An account's claims go into the ID token, the userinfo or both, as `only` says.
 */
export async function startProvider(hubUrl: string, trusted?: { cert: string; key: string; file: string }) {
  const { default: OidcProvider } = await import("oidc-provider");
  const tls = trusted ?? (await certificate());
  const accounts = new Map<string, { claims: Record<string, unknown>; only?: string }>();
  /** Changes what the provider answers at a path. */
  const tamper: Record<string, (context) => void> = {};
  const server = await listen((request, response) => void answer(request, response), tls);
  const client = { client_id: "tugd", client_secret: "the client's s3cret+/=" };
  const key = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ format: "jwk" });
  const provider = new OidcProvider(server.url, {
    clients: [{ ...client, redirect_uris: [`${hubUrl}/v1/sign-in/callback`], id_token_signed_response_alg: "ES256" }],
    jwks: { keys: [key] },
    cookies: { keys: ["lab"] },
    pkce: { required: () => true },
    conformIdTokenClaims: false,
    claims: {
      email: ["email", "email_verified"],
      profile: ["preferred_username", "hd", "realm_access", "hasgroups"],
      groups: ["groups"],
    },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: (use) => ({ sub, ...((accounts.get(sub).only ?? use) === use && accounts.get(sub).claims) }),
    }),
  });
  provider.use(async (context, next) => {
    await next();
    tamper[context.path]?.(context);
  });
  const serve = provider.callback();

  async function answer(request, response) {
    if (!request.url.startsWith("/interaction/")) return serve(request, response);
    if (request.method === "GET") return response.writeHead(200, { "content-type": "text/html" }).end(FORM);
    const accountId = new URLSearchParams(`${Buffer.concat(await request.toArray())}`).get("account");
    if (!accounts.has(accountId)) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId, clientId: client.client_id });
    grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  }

  const http = undiciHttp({});

  /** A new browser that opens `url` and logs in. Gives the address at the hub that it is sent on to. */
  async function visit(url: string, account: string) {
    const cookies = new Map<string, string>();
    while (url.startsWith(server.url)) {
      const cookie = [...cookies.values()].join("; ");
      const form = url.includes("/interaction/") && ({ method: "POST", body: `account=${account}` } as const);
      const request = { server: { name: "provider", unreachable: "INTERNAL", ca: tls.cert }, url, timeoutMs: 30_000 };
      const reply = await exchange(http, { ...request, method: "GET", headers: { cookie }, ...form });
      for (const [, pair, name] of reply.headers["set-cookie"]?.matchAll(/(?:^|, )((_[\w.]+)=[^;]*)/g) ?? [])
        cookies.set(name, pair);
      if (!reply.headers.location) throw new Error(`The provider answered ${reply.status}: ${reply.text}`);
      url = new URL(reply.headers.location, url).href;
    }
    return new URL(url);
  }

  return {
    url: server.url,
    caFile: tls.file,
    /** For `PUT /v1/sign-in/provider`. */
    settings: { issuer: server.url, ...client, ca: tls.cert },
    tamper,
    visit,
    add(name: string, claims: Record<string, unknown>, only?: "id_token" | "userinfo") {
      accounts.set(name, { claims: { email: `${name}@example.com`, email_verified: true, ...claims }, only });
      return { visit: (url: string) => visit(url, name) };
    },
    restart: server.restart,
    async stop() {
      server.stop();
      await http.close();
    },
  };
}
