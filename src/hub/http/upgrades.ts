// Requests that ask to become a WebSocket take the same way as any other, up to their answer.
import { type IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { Server as TlsServer } from "node:tls";
import { type Channel, MAX_FRAME_BYTES } from "../../platform/channel.ts";

const heads = new WeakMap<IncomingMessage, Buffer>();

export function routeUpgrades(
  server: Server,
  handle: (request: IncomingMessage, response: ServerResponse) => void,
): void {
  server.on("upgrade", (request: IncomingMessage, socket: Socket, head: Buffer) => {
    if (request.method !== "GET" || request.headers.upgrade?.toLowerCase() !== "websocket")
      return serveAsUsual(server, request, socket, head);
    socket.on("error", () => undefined);
    heads.set(request, head);
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    response.once("finish", () => socket.destroySoon());
    try {
      response.assignSocket(socket);
    } catch {
      // It was sent before an earlier request on this connection had its answer.
      return void socket.destroy();
    }
    handle(request, response);
  });
}

/** Some clients offer HTTP/2 in this way with every request. Node has then stopped reading, so it begins again. */
function serveAsUsual(server: Server, request: IncomingMessage, socket: Socket, head: Buffer): void {
  const { method, url, httpVersion, rawHeaders } = request;
  const headers = rawHeaders.flatMap((name, at) =>
    at % 2 === 1 || name.toLowerCase() === "upgrade" ? [] : `${name}: ${rawHeaders[at + 1]}\r\n`,
  );
  const start = `${method} ${url} HTTP/${httpVersion}\r\n${headers.join("")}\r\n`;
  socket.unshift(Buffer.concat([Buffer.from(start, "latin1"), head]));
  server.emit(server instanceof TlsServer ? "secureConnection" : "connection", socket);
}

export function isUpgrade(request: IncomingMessage): boolean {
  return heads.has(request);
}

/** A handshake that is malformed is answered, and `serve` is not called. */
export async function acceptUpgrade(request: IncomingMessage, serve: (channel: Channel) => void): Promise<void> {
  const [{ WebSocketServer }, { channelOver }] = await Promise.all([
    import("ws"),
    import("../../platform/http/websocket.ts"),
  ]);
  const { socket } = request;
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_FRAME_BYTES });
  server.handleUpgrade(request, socket, heads.get(request) ?? Buffer.alloc(0), (ws) => serve(channelOver(ws, socket)));
}
