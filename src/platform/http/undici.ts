import { Readable } from "node:stream";
import type { Dispatcher } from "undici";
import { attempt } from "../../core/attempt.ts";
import { errnoOf, Failure, messageOf } from "../../core/failure.ts";
import { checkedUrl, type Http, type HttpRequest, type HttpResponse, isLoopback, type Server } from "./http.ts";

/** The real network. Connections are kept for reuse, and do not keep the process alive. */
export function undiciHttp(env: NodeJS.ProcessEnv = process.env): Http {
  const dispatchers = new Map<string, Promise<Dispatcher>>();
  return {
    async send(request) {
      const url = checkedUrl(request.url, request.server);
      const proxies = proxiesFor(url, request.server, env);
      // A proxy drops `Upgrade` from a plain request, so that needs a tunnel too.
      const tunnels = proxies !== undefined && request.headers?.upgrade !== undefined;
      const key = JSON.stringify([request.server.ca, proxies, tunnels]);
      const dispatcher = dispatchers.get(key) ?? createDispatcher(request.server.ca, proxies, tunnels);
      dispatchers.set(key, dispatcher);
      return send(await dispatcher, url, request);
    },
    async close() {
      const open = [...dispatchers.values()];
      dispatchers.clear();
      await Promise.allSettled(open.map(async (dispatcher) => (await dispatcher).destroy()));
    },
  };
}

interface Proxies {
  readonly httpProxy: string;
  readonly httpsProxy: string;
  readonly noProxy: string;
}

function proxiesFor(url: URL, { name, proxy }: Server, env: NodeJS.ProcessEnv): Proxies | undefined {
  if (proxy) return through(proxy, `The ${name}'s \`proxy\``, "");
  const secure = url.protocol === "https:";
  // Plain HTTP is allowed on loopback because it stays on this host, which through a proxy it would not.
  if (!secure && isLoopback(url)) return undefined;
  const address = secure ? env.https_proxy || env.HTTPS_PROXY : env.http_proxy || env.HTTP_PROXY;
  if (!address) return undefined;
  const spelt = address.includes("://") ? address : `http://${address}`;
  return through(spelt, secure ? "HTTPS_PROXY" : "HTTP_PROXY", env.no_proxy || env.NO_PROXY || "");
}

/** No error quotes the address, which may hold a password. */
function through(address: string, setting: string, noProxy: string): Proxies {
  const invalid = (fact: string, remedy = "Write it like http://proxy.example.com:3128."): Failure =>
    new Failure("CONFIG_INVALID", `${setting} ${fact}.`, { remedy });
  if (!URL.canParse(address)) throw invalid("is not a URL");
  const { protocol, username, password } = new URL(address);
  if (!/^(https?|socks5?):$/.test(protocol)) throw invalid("names a kind of proxy that tugd cannot use");
  if (attempt(() => decodeURIComponent(`${username}:${password}`)) === undefined) {
    throw invalid("has a bare `%` in its user name or password", "Write `%` as `%25`.");
  }
  return { httpProxy: address, httpsProxy: address, noProxy };
}

// undici's own index would load fetch, WebSocket, caches and mocks as well, at every start.
async function createDispatcher(
  ca: string | undefined,
  proxies: Proxies | undefined,
  proxyTunnel: boolean,
): Promise<Dispatcher> {
  const connect = ca === undefined ? {} : { ca };
  if (!proxies) return new (await import("undici/lib/dispatcher/agent.js")).default({ connect });
  const [{ default: ProxyAgent }, { default: Pool }, { default: tunnel }] = await Promise.all([
    import("undici/lib/dispatcher/env-http-proxy-agent.js"),
    import("undici/lib/dispatcher/pool.js"),
    import("undici/lib/api/api-connect.js"),
  ]);
  return new ProxyAgent({
    ...proxies,
    connect,
    proxyTunnel,
    clientFactory: (origin, options) => Object.assign(new Pool(origin, options), { connect: tunnel }),
  });
}

async function send(dispatcher: Dispatcher, url: URL, request: HttpRequest): Promise<HttpResponse> {
  const { default: call } = await import("undici/lib/api/api-request.js");
  const { body, signal } = request;
  signal?.throwIfAborted();
  const limit = deadline(request);
  const explain = (error: unknown): unknown =>
    signal?.aborted ? signal.reason : networkFailure(error, request, Date.now());
  const { upgrade: protocol, ...own } = request.headers ?? {};
  const target = { origin: url.origin, path: url.pathname + url.search, method: request.method, headers: own };
  try {
    if (protocol) {
      const { upgrade } = await import("./upgrade.ts");
      const { statusCode, ...rest } = await upgrade(dispatcher, { ...target, upgrade: protocol }, limit.signal);
      limit.clear();
      return { ...rest, status: statusCode, discard: () => void rest.socket?.destroy() };
    }
    const reply = call.call(dispatcher, {
      ...target,
      body: typeof body === "object" && !(body instanceof Uint8Array) ? Readable.from(body) : body,
      signal: limit.signal,
      headersTimeout: request.answerMs ?? 0,
      bodyTimeout: request.stallMs ?? 0,
    });
    // undici notices a signal only once it is connected.
    const { statusCode, headers, body: stream } = await Promise.race([reply, limit.passed]);
    stream.on("error", () => undefined).once("close", limit.clear);
    return {
      status: statusCode,
      headers: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, [value].flat().join(", ")])),
      body: explained(stream, explain),
      discard: () => void stream.destroy(),
    };
  } catch (error) {
    limit.clear();
    throw explain(error);
  }
}

async function* explained(stream: Readable, explain: (error: unknown) => unknown): AsyncIterable<Uint8Array> {
  try {
    yield* stream;
  } catch (error) {
    throw explain(error);
  }
}

function deadline({ timeoutMs, signal }: HttpRequest): { signal: AbortSignal; passed: Promise<never>; clear(): void } {
  const controller = new AbortController();
  const passed = new Promise<never>((_, reject) => {
    controller.signal.addEventListener("abort", () => reject(controller.signal.reason));
  });
  const stop = (): void => controller.abort(new Error(`no answer within ${Math.ceil(timeoutMs / 1000)} s`));
  const timer = setTimeout(stop, timeoutMs).unref();
  signal?.addEventListener("abort", stop);
  passed.catch(() => undefined);
  return {
    signal: controller.signal,
    passed,
    clear() {
      clearTimeout(timer);
      signal?.removeEventListener("abort", stop);
    },
  };
}

const UNTRUSTED = /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)|CERT_(UNTRUSTED|SIGNATURE_FAILURE)/;

/** Names the cause of an exchange that gave no whole answer. Only the origin is shown: a URL may hold a credential. */
export function networkFailure(error: unknown, { server, url }: HttpRequest, nowMs: number): Failure {
  const where = `The ${server.name} at ${new URL(url).origin}`;
  const code = errnoOf(error) ?? "";
  if (code === "CERT_NOT_YET_VALID" || code === "CERT_HAS_EXPIRED") {
    const state = code === "CERT_HAS_EXPIRED" ? "has expired" : "is not valid yet";
    const fact = `${where} has a certificate that ${state} by this host's clock, which says ${new Date(nowMs).toISOString()}.`;
    const remedy = "If that is not the time, set the clock (`timedatectl set-ntp true`); else renew the certificate.";
    return new Failure("CLOCK_WRONG", fact, { remedy, cause: error });
  }
  // Trying each address of a name in turn ends in an error with no message.
  const reason = (messageOf(error) || code).split("\n")[0]?.replace(/\.$/, "");
  return new Failure(server.unreachable, `${where} could not be reached: ${reason}.`, {
    remedy: remedyFor(code, server.name),
    unreachable: true,
    cause: error,
  });
}

function remedyFor(code: string, name: string): string {
  if (UNTRUSTED.test(code))
    return `Give tugd the certificate of the CA that signed the ${name}'s: \`ca_file\` on a node, else --hub-ca or --vault-ca.`;
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return `Use a name that the ${name}'s certificate lists.`;
  if (code === "ERR_SSL_WRONG_VERSION_NUMBER") return "That port does not speak TLS; check the address.";
  return `Check that the ${name} runs, its address, and any proxy or firewall on the way.`;
}
