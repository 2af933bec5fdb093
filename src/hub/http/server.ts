import type { IncomingMessage, ServerResponse } from "node:http";
import { isIP } from "node:net";
import { Readable } from "node:stream";
import { type TlsOptions, Server as TlsServer } from "node:tls";
import Fastify, { type FastifyReply } from "fastify";
import { errnoOf, Failure, messageOf } from "../../core/failure.ts";
import type { Hub } from "../hub.ts";
import { browserStream, isBrowserStream } from "./browser-streams.ts";
import { errorReply, invoke, noSuchRoute } from "./dispatch.ts";
import { type HubRequest, type Reply, StreamReply } from "./route.ts";
import { acceptUpgrade, isUpgrade, routeUpgrades } from "./upgrades.ts";

export interface ListenOptions {
  readonly host: string;
  readonly port: number;
  readonly behindProxy?: boolean | undefined;
  readonly tls?: TlsOptions | undefined;
}

export interface Server {
  useCertificate(tls: NonNullable<ListenOptions["tls"]>): void;
  /** Answers long polls, lets other requests finish for a while, and stops listening. */
  close(): Promise<void>;
}

/** Long enough for the largest bundle on a slow line. */
const REQUEST_TIMEOUT_MS = 30 * 60_000;
const IDLE_TIMEOUT_MS = 5 * 60_000;
const CLOSE_GRACE_MS = 10_000;
/** A whole fleet reconnects at once when the hub restarts. */
const BACKLOG = 8192;

export async function serve(hub: Hub, { host, port, tls, behindProxy }: ListenOptions): Promise<Server> {
  const app = Fastify({
    ...(tls && { https: tls }),
    requestTimeout: REQUEST_TIMEOUT_MS,
    connectionTimeout: IDLE_TIMEOUT_MS,
    exposeHeadRoutes: false,
    return503OnClosing: false,
    routerOptions: { maxParamLength: 1024 },
    frameworkErrors: (error, _, reply) => void send(reply, malformed(error)),
  });
  const open = new Set<AbortController>();
  let closing = false;

  function signalOf(response: ServerResponse): AbortSignal {
    if (closing || response.destroyed) return AbortSignal.abort();
    const ended = new AbortController();
    open.add(ended);
    response.once("close", () => {
      open.delete(ended);
      if (!response.writableFinished) ended.abort();
    });
    return ended.signal;
  }

  routeUpgrades(app.server, app.routing);
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", (_request, _payload, done) => done(null));
  app.setNotFoundHandler((request, reply) => send(reply, noSuchRoute(request.method)));
  app.setErrorHandler((error, _, reply) => send(reply, malformed(error)));
  for (const route of hub.routes) {
    app.route({
      method: route.method,
      url: route.path,
      async handler(request, reply) {
        const adapted = new SocketRequest(request.raw, addressOf(request.raw, behindProxy), () => signalOf(reply.raw));
        const serveIt = isBrowserStream(route, adapted) ? browserStream : invoke;
        const answer = await serveIt(hub, route, request.params as Record<string, string>, adapted);
        if (answer instanceof StreamReply && isUpgrade(request.raw)) {
          reply.hijack();
          return acceptUpgrade(request.raw, answer.serve);
        }
        if (closing) reply.header("connection", "close");
        request.raw.resume();
        return send(reply, answer);
      },
    });
  }

  await app.listen({ host, port, backlog: BACKLOG }).catch((error) => {
    const remedy = errnoOf(error) === "EADDRINUSE" ? "Stop what listens there, or change --listen." : "Check --listen.";
    throw new Failure("CONFIG_INVALID", `Cannot listen on ${host}:${port}: ${messageOf(error)}.`, { remedy });
  });
  return {
    useCertificate(renewed) {
      if (app.server instanceof TlsServer) app.server.setSecureContext(renewed);
    },
    async close() {
      closing = true;
      for (const request of open) request.abort();
      const cut = setTimeout(() => app.server.closeAllConnections(), CLOSE_GRACE_MS);
      await app.close().finally(() => clearTimeout(cut));
    },
  };
}

/** Makes its signal when that is first asked for: few requests wait, and a signal costs as much as a query. */
class SocketRequest implements HubRequest {
  readonly method: string;
  readonly url: string;
  readonly headers: HubRequest["headers"];
  #signal: AbortSignal | undefined;

  constructor(
    readonly body: IncomingMessage,
    readonly address: string,
    private readonly makeSignal: () => AbortSignal,
  ) {
    this.method = body.method ?? "";
    this.url = body.url ?? "";
    this.headers = body.headers as HubRequest["headers"];
  }

  get signal(): AbortSignal {
    this.#signal ??= this.makeSignal();
    return this.#signal;
  }
}

/** Only the last forwarded address was written by the proxy; the caller may have made the others up. */
function addressOf({ socket, headers }: IncomingMessage, behindProxy: boolean | undefined): string {
  const peer = socket.remoteAddress ?? "";
  const forwarded = headers["x-forwarded-for"]?.toString().split(",").at(-1)?.trim();
  if (!forwarded) return peer;
  return (behindProxy || /^(::1$|(::ffff:)?127\.)/.test(peer)) && isIP(forwarded) ? forwarded : peer;
}

function malformed(error: unknown): Reply {
  return errorReply(new Failure("INPUT_INVALID", `The request is malformed (${errnoOf(error) ?? "unreadable"}).`), 400);
}

function send(reply: FastifyReply, { status, headers, body }: Reply): FastifyReply {
  const whole = typeof body === "string" || body instanceof Uint8Array;
  return reply
    .code(status)
    .headers({ "cache-control": "no-store", "x-content-type-options": "nosniff", ...headers })
    .send(whole ? body : Readable.from(body, { objectMode: false }));
}
