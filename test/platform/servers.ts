// The certificate library needs this loaded before it.
import "reflect-metadata";
import { KeyObject, webcrypto } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { type AddressInfo, connect, type Socket } from "node:net";
import { join } from "node:path";
import * as x509 from "@peculiar/x509";
import { tempDir } from "../lab/index.ts";

/** A server on loopback. It can be stopped, and started again on its port. */
export async function listen(handler: RequestListener, tls?: { key: string; cert: string }) {
  const server = tls ? createTlsServer(tls, handler) : createServer(handler);
  const start = (port: number) => once(server.listen(port, "127.0.0.1"), "listening");
  await start(0);
  const { port } = server.address() as AddressInfo;
  return {
    server,
    port,
    url: `${tls ? "https" : "http"}://127.0.0.1:${port}`,
    stop: () => server.close().closeAllConnections(),
    restart: () => start(port),
  };
}

/** A proxy that tunnels to loopback ports only, and notes what it was asked for. */
export async function startProxy() {
  const asked: { target?: string; authorization?: string }[] = [];
  const sockets: Socket[] = [];
  const proxy = await listen((request, response) => {
    asked.push({ target: request.url });
    response.end("from the proxy");
  });
  proxy.server.on("connect", (request, client: Socket) => {
    asked.push({ target: request.url, authorization: request.headers["proxy-authorization"] });
    const upstream = connect(Number(request.url?.split(":")[1]), "127.0.0.1", () => {
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      client.pipe(upstream).pipe(client);
    });
    for (const socket of [client, upstream]) sockets.push(socket.on("error", () => client.destroy()));
  });
  return {
    url: proxy.url,
    asked,
    stop() {
      for (const socket of sockets) socket.destroy();
      proxy.stop();
    },
  };
}

/** A self-signed certificate for 127.0.0.1, which is its own CA. */
export async function certificate({ from = "2020", until = "2120" } = {}) {
  const signingAlgorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
  const keys = await webcrypto.subtle.generateKey(signingAlgorithm, true, ["sign", "verify"]);
  const made = await x509.X509CertificateGenerator.createSelfSigned({
    name: "CN=lab",
    notBefore: new Date(from),
    notAfter: new Date(until),
    keys,
    signingAlgorithm,
    extensions: [
      new x509.BasicConstraintsExtension(true),
      new x509.SubjectAlternativeNameExtension([{ type: "ip", value: "127.0.0.1" }]),
    ],
  });
  const cert = `${made.toString("pem")}\n`;
  const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { key, cert, file: join(tempDir({ cert }), "cert") };
}
