import { once } from "node:events";
import { createServer, type IncomingMessage, type Server } from "node:http";
import { Failure, messageOf, toFailure } from "../../../core/failure.ts";
import { readPlacementToken } from "../../../platform/hub/authority.ts";
import { parseListen } from "../../../protocol/placement/listen.ts";
import { PLAN_NAME } from "../../../protocol/placement/plan.ts";
import { inspectionToken, sameToken } from "../../../protocol/placement/tokens.ts";
import type { Enforcer, Host } from "./enforcer.ts";
import { deploymentState } from "./state.ts";

export interface Endpoint {
  /** How long it has had no request. */
  idleMs(): number;
  /** Lets the answers that are under way finish. */
  close(): Promise<void>;
}

const REQUEST_TIMEOUT_MS = 10_000;

/** Serves `GET /deployment-state/{service}` at a `placement.listen`, or on a socket that systemd has opened. */
export async function openEndpoint(
  where: string | { fd: number },
  { clock, log }: Host,
  current: () => Enforcer | undefined,
): Promise<Endpoint> {
  let lastRequest = clock.elapsed();
  const server = createServer({ requestTimeout: REQUEST_TIMEOUT_MS }, async (request, response) => {
    lastRequest = clock.elapsed();
    const [status, body] = await answer(current(), request);
    // With no connection kept, none can be reused just as the process exits.
    response.writeHead(status, {
      "content-type": "application/json",
      "cache-control": "no-store",
      connection: "close",
    });
    response.end(JSON.stringify(body));
  });
  server.setTimeout(REQUEST_TIMEOUT_MS);
  await listen(server, typeof where === "string" ? parseListen(where) : where);
  server.on("error", (error) => log.warn(`The placement endpoint missed a connection: ${error.message}`));
  log.info("The placement endpoint is listening.");
  return {
    idleMs: () => clock.elapsed() - lastRequest,
    async close() {
      const cut = setTimeout(() => server.closeAllConnections(), REQUEST_TIMEOUT_MS);
      await new Promise((resolve) => server.close(resolve));
      clearTimeout(cut);
    },
  };
}

async function listen(server: Server, address: object): Promise<void> {
  try {
    await once(server.listen(address), "listening");
  } catch (error) {
    throw new Failure("PLACEMENT_UNAVAILABLE", `The placement endpoint cannot listen: ${messageOf(error)}.`, {
      remedy: "Check `placement.listen`. The daemon and tugd-endpoint.socket cannot both serve it.",
    });
  }
}

/** The status and body for one request, with no socket involved. */
export async function answer(
  enforcer: Enforcer | undefined,
  request: Pick<IncomingMessage, "method" | "url" | "headers">,
): Promise<[number, object]> {
  if (!enforcer) return [503, { detail: "This node's config has no `placement` at the moment." }];
  const { host, config } = enforcer;
  const service = /^\/deployment-state\/([^/?]*)(\?|$)/.exec(request.url ?? "")?.[1];
  if (service === undefined) return [404, { detail: "This endpoint serves GET /deployment-state/{service}." }];
  const token = await readPlacementToken(host, config).catch((error: unknown) => host.log.warn(String(error)));
  if (!token) return [503, { detail: "This node cannot read its placement token." }];
  const given = /^Bearer +(\S+) *$/i.exec(request.headers.authorization ?? "")?.[1] ?? "";
  const accepted = [token, inspectionToken(token)].map((expected) => sameToken(given, expected));
  if (!accepted.includes(true)) return [401, { detail: "The bearer is not this node's placement token." }];
  if (request.method !== "GET") return [405, { detail: "Only GET is served." }];
  if (!PLAN_NAME.test(service)) return [422, { detail: "A service's name is letters, digits, `-` and `_`." }];
  try {
    return [200, await deploymentState(enforcer, service)];
  } catch (error) {
    return [503, { detail: host.redactor.redact(toFailure(error).message) }];
  }
}
