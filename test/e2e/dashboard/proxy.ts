import { createHash, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { tempDir } from "../../lab/index.ts";
import { freePort, start, untilReady } from "../../lab/process.mjs";
import { nginxBinary } from "../../lab/web/web.ts";
import { certificate } from "../../platform/servers.ts";

/** A real nginx with TLS. It serves each of a file's hubs under a path of its own, `/hub-PORT`. */
export async function startProxy() {
  const [port, { cert, key, file }] = await Promise.all([freePort(), certificate()]);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`);
  const config = `user root; daemon off; master_process off; pid nginx.pid; events {}
    http {
      access_log off; client_max_body_size 0; ${temporary.join(" ")}
      map $request_uri $hub { ~^/hub-(?<hub_port>\\d+)(?<hub_path>/.*)$ 127.0.0.1:$hub_port$hub_path; }
      map $http_upgrade $upgrading { default upgrade; "" close; }
      server {
        listen 127.0.0.1:${port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location /hub- {
          proxy_pass http://$hub; proxy_http_version 1.1; proxy_buffering off;
          proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr;
          proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $upgrading;
        }
      }
    }`;
  const dir = tempDir({ "nginx.conf": config, "cert.pem": cert, "key.pem": key });
  const server = start([nginxBinary(), "-e", "stderr", "-p", dir, "-c", `${dir}/nginx.conf`]);
  await untilReady(server, "nginx", async () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect").finally(() => socket.destroy());
  });
  const publicKey = new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
  return {
    /** Another server of the test may use them too, and the browser then trusts it. */
    cert,
    key,
    caFile: file,
    keyHash: createHash("sha256").update(publicKey).digest("base64"),
    urlOf: (hubPort: number) => `https://127.0.0.1:${port}/hub-${hubPort}`,
    stop: () => server.stop("SIGKILL"),
  };
}
