import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { type AddressInfo, connect, type Socket } from "node:net";
import { join } from "node:path";
import { must, tempDir } from "../lab/index.ts";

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
export async function certificate({ from = "20200101000000Z", until = "21200101000000Z" } = {}) {
  const config = `[ca]\ndefault_ca=c\n[c]\ndatabase=index\nserial=serial\nnew_certs_dir=.\ndefault_md=sha256\npolicy=p
[p]\ncommonName=supplied\n[x]\nsubjectAltName=IP:127.0.0.1\nbasicConstraints=CA:TRUE\n[req]\ndistinguished_name=p\n`;
  const cwd = tempDir({ config, index: "", serial: "01\n" });
  const openssl = (line: string) => must(["openssl", ...line.split(" "), "-config", "config"], { cwd });
  await openssl("req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -subj /CN=lab -out request");
  const dates = `-startdate ${from} -enddate ${until}`;
  await openssl(`ca -batch -notext -selfsign -keyfile key -in request -extensions x ${dates} -out cert`);
  const read = (name: string) => readFileSync(join(cwd, name), "utf8");
  return { key: read("key"), cert: read("cert"), file: join(cwd, "cert") };
}
