import { readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { packFolder } from "../../../src/bundle/pack.ts";
import { type Files, image, tempDir, writeFiles } from "../../lab/index.ts";
import { listen } from "../../platform/servers.ts";

export const TOKEN = "the-nodes-own-token";
export type Handler = (response: ServerResponse, request: IncomingMessage) => unknown;

export function answer(status: number, body: unknown = {}, headers = {}): Handler {
  return (response) => response.writeHead(status, headers).end(JSON.stringify(body));
}

/** Another tenancy server, which says what a test tells it to, also what our hub never would. It never holds a poll. */
export async function startTenancyServer(tls?: { key: string; cert: string }) {
  const requests: { path: string; authorization?: string; body: Record<string, unknown> }[] = [];
  const routes = new Map<string, Handler>();
  const usual: Record<string, Handler> = {
    "/v1/agent/checkin": (...args) => answer(200, tenancy.reply)(...args),
    "/v1/agent/report": answer(200),
    "/v1/auth/token/lookup-self": answer(200, {
      data: { ttl: 86_400, creation_ttl: 86_400, meta: { env_id: "prod" } },
    }),
  };
  const server = await listen(async (request, response) => {
    const path = request.url ?? "";
    const body = JSON.parse((await text(request).catch(() => "")) || "null");
    requests.push({ path, authorization: request.headers.authorization, body });
    (routes.get(path) ?? usual[path] ?? answer(404))(response, request);
  }, tls);
  const bodiesOf = (route: string) => requests.filter(({ path }) => path === route).map(({ body }) => body);
  const tenancy = {
    ...server,
    requests,
    routes,
    reply: { stacks: [] } as object,
    checkins: () => bodiesOf("/v1/agent/checkin"),
    reports: () => bodiesOf("/v1/agent/report"),
    reset() {
      requests.length = 0;
      routes.clear();
    },
    /** Serves a bundle, and gives the directive to apply it. */
    offer(name: string, { sha, bytes }: { sha: string; bytes: Uint8Array }, generation: number) {
      routes.set(`/bundles/${sha}`, (response) => response.end(bytes));
      return { name, action: "apply", desired_sha: sha, bundle_url: `${server.url}/bundles/${sha}`, generation };
    },
    /** Makes a host a node of this server. */
    configure({ configPath, stateDir }: { configPath: string; stateDir: string }, more = "") {
      const config = `node_id: n1\nenv_id: prod\ndisk: {headroom_bytes: 0}\nhub:\n  url: ${server.url}\n${more}\n`;
      writeFiles("/", { [configPath]: config, [join(stateDir, "token")]: { content: TOKEN, mode: 0o600 } });
    },
  };
  return tenancy;
}

/** A stack that serves `page` on port 80 of its container. */
export function site(stack: string, page: string, { settings = "", service = "" } = {}): Files {
  return {
    "tugd.yaml": `stack: ${stack}\nsettle_s: 0\n${settings}\n`,
    "compose.yaml": `services:
  web:
    image: ${image}
    init: true
    network_mode: none
    command: [sh, -c, "echo ${page} > /tmp/index.html; exec httpd -f -h /tmp"]
    ${service}
`,
  };
}

export async function pack(files: Files) {
  const outFile = join(tempDir(), "bundle.tgz");
  const { sha } = await packFolder(tempDir(files), { outFile });
  return { sha, bytes: readFileSync(outFile) };
}
