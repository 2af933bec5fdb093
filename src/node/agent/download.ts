import { Failure, isFailure } from "../../core/failure.ts";
import { type HttpResponse, isSuccess, readReply, type Server, urlAt } from "../../platform/http/http.ts";
import { hubFailure } from "../../platform/hub/replies.ts";
import { agentApi } from "../../protocol/routes/agent.ts";
import { pathOf } from "../../protocol/routes/contract.ts";
import type { Agent } from "./agent.ts";
import type { HubLink } from "./hub-link.ts";

const MAX_REDIRECTS = 5;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
/** A slow link may take long, but not stand still. */
export const DOWNLOAD_LIMITS = { timeoutMs: 3_600_000, answerMs: 60_000, stallMs: 60_000 };
const LAYER_TIMEOUT_MS = 24 * 3_600_000;
const SHA_HEADER = /^x-(tugd-)?bundle-sha(256)?$/;

export interface BundleLocation {
  readonly stack: string;
  readonly sha: string;
  /** Absolute, or relative to the hub's address. */
  readonly url: string;
}

/** Opens a bundle's bytes, which the pipeline verifies. The bearer goes to the hub's origin only. */
export async function downloadBundle(
  agent: Pick<Agent, "http" | "node">,
  hub: HubLink,
  bundle: BundleLocation,
  signal: AbortSignal,
): Promise<AsyncIterable<Uint8Array>> {
  const named = new URL(bundle.url, hub.url.replace(/\/*$/, "/"));
  const route = pathOf(agentApi.bundle, { params: { sha: bundle.sha } });
  try {
    return await follow(agent, hub, { ...bundle, url: named.href }, signal);
  } catch (first) {
    // A hub names itself by its public address, and this node may know it by another, such as a tunnel's.
    if (!isFailure(first) || named.origin === new URL(hub.url).origin || !named.pathname.endsWith(route)) throw first;
    return follow(agent, hub, { ...bundle, url: bundleUrl(hub, bundle.sha) }, signal).catch((second: unknown) => {
      throw first.temporary ? first : second;
    });
  }
}

/** Opens the bytes of a shipped image's layer, which whoever reads them verifies. */
export async function downloadLayer(
  hub: HubLink,
  sha: string,
  digest: string,
  signal: AbortSignal,
): Promise<AsyncIterable<Uint8Array>> {
  const { layerApi } = await import("../../protocol/routes/layers.ts");
  const what = "the request for an image's layer";
  const url = urlAt(hub.url, pathOf(layerApi.fetch, { params: { sha, digest } }));
  const response = await hub.send(url, { what, signal, ...DOWNLOAD_LIMITS, timeoutMs: LAYER_TIMEOUT_MS });
  if (isSuccess(response.status)) return response.body;
  throw await hub.failureOf(response, what);
}

export function bundleUrl(hub: HubLink, sha: string): string {
  return urlAt(hub.url, pathOf(agentApi.bundle, { params: { sha } }));
}

async function follow(
  { http, node }: Pick<Agent, "http" | "node">,
  hub: HubLink,
  bundle: BundleLocation,
  signal: AbortSignal,
): Promise<AsyncIterable<Uint8Array>> {
  const what = "the request for the bundle";
  let url = new URL(bundle.url);
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const store = url.origin === new URL(hub.url).origin ? undefined : await storeServer(hub.server);
    const response = store
      ? await http.send({ server: store, method: "GET", url: url.href, signal, ...DOWNLOAD_LIMITS })
      : await hub.send(url.href, { what, signal, ...DOWNLOAD_LIMITS });
    if (isSuccess(response.status)) {
      const header = disagreeingHeader(response, bundle.sha);
      const warning = `The header ${header} disagrees with the directive's sha. Only the content decides.`;
      if (header) node.log.warn(warning, { stack: bundle.stack });
      return response.body;
    }
    const next = REDIRECTS.has(response.status) ? URL.parse(response.headers.location ?? "", url.href) : null;
    if (!next || !/^https?:$/.test(next.protocol)) {
      if (!store) throw await hub.failureOf(response, what);
      throw hubFailure(await readReply(response, store), `${what}, through ${url.origin},`, node.clock.now());
    }
    response.discard();
    url = next;
  }
  throw new Failure("HUB_REFUSED", `The bundle's address redirects more than ${MAX_REDIRECTS} times.`, {
    remedy: "Check the hub's public URL, and any proxy in front of it.",
  });
}

/** Another origin, such as an object store, may have a public certificate or one from the hub's CA. */
async function storeServer(hub: Server): Promise<Server> {
  const { rootCertificates } = await import("node:tls");
  return { ...hub, name: "bundle store", ca: hub.ca && [hub.ca, ...rootCertificates].join("\n") };
}

function disagreeingHeader({ headers }: HttpResponse, sha: string): string | undefined {
  return Object.entries(headers).find(([name, value]) => SHA_HEADER.test(name) && !value.includes(sha))?.[0];
}
