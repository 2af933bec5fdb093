// A web service that starts slowly and stops gracefully. It tells its version and the client's address.
const { createHash } = require("node:crypto");
const { createSocket } = require("node:dgram");
const { createServer } = require("node:http");
const { hostname } = require("node:os");

const { VERSION, FAULT, PORT = "80", START_MS = "300", BACKLOG = "511" } = process.env;
/** Longer than a client that is still busy takes to come back to a connection. */
const CLOSE_IDLE_MS = Number(process.env.CLOSE_IDLE_MS ?? 1500);
const WEBSOCKET_ID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const CHUNK = Buffer.alloc(16 * 1024);
let stopping;
let askedAt = 0;

const server = createServer((request, response) => {
  if (request.headers["user-agent"] !== "tugd") askedAt = Date.now();
  if (stopping?.refresh()) response.setHeader("connection", "close");
  const chunks = Number(/^\/download\/(\d+)/.exec(request.url)?.[1]);
  if (!chunks) return response.end(`${VERSION} ${request.socket.remoteAddress}`);
  response.setHeader("content-length", chunks * CHUNK.length);
  let left = chunks;
  const timer = setInterval(() => {
    response.write(CHUNK);
    if (--left === 0) response.end(() => clearInterval(timer));
  }, 100);
  response.on("close", () => clearInterval(timer));
});
server.keepAliveTimeout = 600_000;
server.on("upgrade", ({ headers }, socket) => {
  const accept = createHash("sha1")
    .update(headers["sec-websocket-key"] + WEBSOCKET_ID)
    .digest("base64");
  const head = `upgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-accept: ${accept}`;
  socket.on("error", () => {}).write(`HTTP/1.1 101 Switching Protocols\r\n${head}\r\n\r\n`);
  socket.pipe(socket);
});
// Requests on open connections are still answered, each with the word to close. Downloads and sockets are cut off.
process.on("SIGTERM", () => {
  if (Date.now() - askedAt > CLOSE_IDLE_MS) server.closeIdleConnections();
  stopping = setTimeout(() => setImmediate(() => process.exit(0)), CLOSE_IDLE_MS);
  setInterval(() => server.getConnections((_, count) => count === 0 && process.exit(0)), 10);
});

const datagrams = createSocket("udp4").on("message", (_, { port, address }) => datagrams.send(VERSION, port, address));
datagrams.bind(Number(PORT));

setTimeout(() => {
  if (FAULT === "crash" || (FAULT === "crash-unless-spare" && !hostname().endsWith("-spare"))) process.exit(1);
  if (FAULT === "deaf") setInterval(() => {}, 1000);
  else server.listen({ port: Number(PORT), backlog: Number(BACKLOG) });
}, Number(START_MS));
