import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { Failure, messageOf } from "../../../core/failure.ts";
import type { Agent } from "../agent.ts";
import { METRICS_CONTENT_TYPE, renderMetrics } from "../metrics.ts";

const MAX_CONNECTIONS = 32;
const TIMEOUT_MS = 10_000;

/** Serves `GET /metrics` on `HOST:PORT`. */
export async function serveMetrics(listen: string, agent: () => Agent): Promise<{ close(): void }> {
  async function answer({ method, url }: IncomingMessage, response: ServerResponse): Promise<void> {
    if (method !== "GET" || url?.split("?")[0] !== "/metrics") return void response.writeHead(404).end();
    const text = await renderMetrics(agent());
    response.writeHead(200, { "content-type": METRICS_CONTENT_TYPE }).end(text);
  }
  const server = createServer((request, response) => answer(request, response).catch(() => response.destroy()));
  server.maxConnections = MAX_CONNECTIONS;
  server.setTimeout(TIMEOUT_MS);
  const at = listen.lastIndexOf(":");
  server.listen(Number(listen.slice(at + 1)), listen.slice(0, at).replace(/^\[|\]$/g, ""));
  await once(server, "listening").catch((error: unknown) => {
    throw new Failure("CONFIG_INVALID", `Metrics cannot be served on ${listen}: ${messageOf(error)}.`, {
      remedy: "Choose another address for `metrics.listen`.",
    });
  });
  return { close: () => server.close().closeAllConnections() };
}
