import { Failure } from "../../core/failure.ts";
import type { Secret } from "../../core/secret.ts";
import { clipped } from "../../core/text.ts";
import { isContainedPath } from "../../protocol/vault.ts";
import type { Clock } from "../clock.ts";
import type { AgentConfig } from "../config-schema.ts";
import type { Disk } from "../disk.ts";
import {
  exchange,
  type Http,
  type HttpReply,
  type HttpRequest,
  readCa,
  retryAfterMs,
  type Server,
  urlAt,
} from "../http/http.ts";

export interface VaultAddress {
  readonly addr: string;
  readonly server: Server;
  readonly namespace?: string | undefined;
  /** Where a standby may send a request, and the token with it. */
  readonly clusterAddrs: readonly string[];
}

export interface VaultCall {
  readonly method: HttpRequest["method"];
  /** Below `/v1/`, already encoded. */
  readonly route: string;
  readonly token?: Secret | undefined;
  readonly json?: unknown;
  readonly body?: string | undefined;
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly signal?: AbortSignal | undefined;
}

/** Gives any answer that says something about the request. A vault that cannot answer now is a temporary failure. */
export type Vault = (call: VaultCall) => Promise<HttpReply>;

const TIMEOUT_MS = 20_000;
const MAX_REASON_LENGTH = 600;
const MAX_REDIRECTS = 3;
/** A replica that has not caught up yet. */
const NOT_CONSISTENT = 412;
/** How long after its own write a client asks to be answered only by a server that has it. */
const INDEX_MEMORY_MS = 10_000;
const CATCH_UP_PAUSES_MS = [100, 300, 1000];

export function vaultAt(http: Http, clock: Clock, address: VaultAddress): Vault {
  let written: { index: string; untilMs: number } | undefined;

  // A standby answers reads from its own copy, which may lack the token that a login has only just made.
  return async ({ token, ...call }) => {
    const index = written && written.untilMs > clock.elapsed() ? written.index : undefined;
    const headers = {
      ...call.headers,
      "x-vault-request": "true",
      ...(token && { "x-vault-token": token.reveal() }),
      ...(address.namespace && { "x-vault-namespace": address.namespace }),
      ...(index && { "x-vault-index": index }),
    };
    let reply = await send(http, address, { ...call, headers });
    for (const pauseMs of CATCH_UP_PAUSES_MS) {
      // Vault says 412 for a standby that is behind, and OpenBao 429.
      if (reply.status !== NOT_CONSISTENT && !(index && reply.status === 429)) break;
      await clock.sleep(pauseMs, call.signal);
      reply = await send(http, address, { ...call, headers });
    }
    const newer = reply.headers["x-vault-index"];
    if (newer && call.method !== "GET") written = { index: newer, untilMs: clock.elapsed() + INDEX_MEMORY_MS };
    return available(reply, clock);
  };
}

async function send(
  http: Http,
  address: VaultAddress,
  { route, ...call }: Omit<VaultCall, "token">,
): Promise<HttpReply> {
  let url = urlAt(address.addr, `/v1/${route}`);
  for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
    const reply = await exchange(http, { ...call, server: address.server, url, timeoutMs: TIMEOUT_MS });
    if (reply.status < 300 || reply.status >= 400) return reply;
    url = redirectTarget(reply, url, address);
  }
  throw new Failure("VAULT_UNAVAILABLE", "The vault's servers keep redirecting to each other.", {
    remedy: "Check that its cluster has an active server.",
  });
}

function available(reply: HttpReply, clock: Clock): HttpReply {
  if (reply.status < 500 && reply.status !== 429 && reply.status !== NOT_CONSISTENT) return reply;
  const wait = { retryAfterMs: retryAfterMs(reply.headers, clock.now()) };
  if (reply.status === 429) throw new Failure("RATE_LIMITED", "The vault asks for fewer requests.", wait);
  if (/sealed/i.test(vaultReason(reply))) {
    throw new Failure("VAULT_UNAVAILABLE", "The vault is sealed.", { ...wait, remedy: "Unseal it." });
  }
  throw new Failure("VAULT_UNAVAILABLE", `The vault answered ${vaultReason(reply)}.`, {
    ...wait,
    remedy: "Check its health and its log.",
  });
}

function redirectTarget(reply: HttpReply, from: string, { addr, clusterAddrs }: VaultAddress): string {
  const { location } = reply.headers;
  const keepsRequest = reply.status === 307 || reply.status === 308;
  if (!keepsRequest || !location || !URL.canParse(location, from)) throw unexpectedReply(reply);
  const target = new URL(location, from);
  if ([addr, ...clusterAddrs].some((known) => new URL(known).origin === target.origin)) return target.href;
  throw new Failure(
    "VAULT_UNAVAILABLE",
    `The vault redirects to ${target.origin}, which is not a configured address.`,
    {
      remedy: "If that is one of its servers, add it to `vault.cluster_addrs` (on the hub, `--vault-cluster-addr`).",
    },
  );
}

/** The status and the vault's own words, on one line. */
export function vaultReason({ status, json }: HttpReply): string {
  const errors = (json as { errors?: unknown } | null | undefined)?.errors;
  const said = Array.isArray(errors) ? errors.filter((error) => typeof error === "string").join("; ") : "";
  const words = clipped(said, MAX_REASON_LENGTH).replace(/\d+ errors? occurred:|\* /g, "");
  const line = words.trim().replace(/\.$/, "").replace(/\s+/g, " ");
  return line ? `${status} (${line})` : String(status);
}

export function unexpectedReply(reply: HttpReply): Failure {
  return new Failure("VAULT_UNAVAILABLE", `The vault gave an answer that tugd cannot use: ${vaultReason(reply)}.`, {
    remedy: "Check that the address is the vault's, and any proxy on the way.",
  });
}

/** Encodes a mount or a path for a route. Bundles and hubs choose these, so none may lead to another route. */
export function routePart(path: string): string {
  if (isContainedPath(path)) return path.split("/").map(encodeURIComponent).join("/");
  throw new Failure("MANIFEST_PATH", `${JSON.stringify(path)} is not a usable path in the vault.`, {
    remedy: "Write it with no empty, `.` or `..` parts and no backslash.",
  });
}

/** Vault itself writes mounts with a final slash, so people do too. */
export function mountPart(mount: string): string {
  return routePart(mount.replace(/^\/+|\/+$/g, ""));
}

/** The vault of a node's config. With no address of its own it is the hub's built-in store, reached as the hub is. */
export async function configuredVault(disk: Disk, config: AgentConfig, fallbackAddr: string): Promise<VaultAddress> {
  const { vault, hub } = config;
  const addr = vault.addr ?? fallbackAddr;
  const shared = hub && new URL(hub.url).origin === new URL(addr).origin ? hub : undefined;
  const server: Server = {
    name: "vault",
    unreachable: "VAULT_UNAVAILABLE",
    ca: await readCa(disk, vault.ca_file ?? shared?.ca_file),
    proxy: vault.proxy ?? shared?.proxy,
    insecureHttp: config.insecure_http,
  };
  return { addr, server, namespace: vault.namespace, clusterAddrs: vault.cluster_addrs };
}
