import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { Redactor } from "../../../src/core/redactor.ts";
import { openCredentials } from "../../../src/node/credentials/credentials.ts";
import { storeGrant } from "../../../src/node/credentials/files.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { agentConfigSchema } from "../../../src/platform/config-schema.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { type Http, type HttpRequest, readReply } from "../../../src/platform/http/http.ts";
import { undiciHttp } from "../../../src/platform/http/undici.ts";
import { hubServer } from "../../../src/platform/hub/replies.ts";
import { createLog } from "../../../src/platform/log.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import { tempDir } from "../../lab/index.ts";

export type Answer = { status: number; json?: unknown; text?: string; headers?: Record<string, string> };
export type Sent = { url: string; path: string; headers: Record<string, string>; json: Record<string, unknown> };
export type Interceptor = (sent: Sent) => Answer | undefined | Promise<Answer | undefined>;
export type TestNode = Awaited<ReturnType<typeof testNode>>;
type Entry = { path: string; key?: string; version?: number };

export const MINUTE = 60_000;

/** A node's real credentials and state folder. Its requests are recorded, and `intercept` may answer in a server's place. */
export async function testNode(settings: object, grant?: string) {
  const config = agentConfigSchema.parse(settings);
  const stateDir = tempDir();
  const redactor = new Redactor();
  const logged: string[] = [];
  const log = createLog({ redactor, format: "lines", write: (line) => logged.push(line) });
  let aheadMs = 0;
  const clock = { ...systemClock, now: () => Date.now() + aheadMs };
  const parts = { config, stateDir, disk: systemDisk, clock, log, redactor };
  const network = undiciHttp({});
  onTestFinished(() => network.close());
  const http: Http = { close: network.close, send };

  async function send(request: HttpRequest) {
    const { pathname, search } = new URL(request.url);
    const sent = {
      url: request.url,
      path: pathname + search,
      headers: { ...request.headers },
      json: JSON.parse(`${request.body ?? "{}"}`),
    };
    node.sent.push(sent);
    const answer = await node.intercept(sent);
    if (!answer) return network.send(request);
    const body = [Buffer.from(answer.text ?? JSON.stringify(answer.json ?? {}))];
    return { status: answer.status, headers: answer.headers ?? {}, body, discard() {} };
  }

  if (grant) await storeGrant(systemDisk, stateDir, grant);
  const node = {
    ...parts,
    http,
    logged,
    sent: [] as Sent[],
    intercept: (() => undefined) as Interceptor,
    credentials: await openCredentials(parts, http),
    path: (name: string) => join(stateDir, name),
    has: (name: string) => existsSync(node.path(name)),
    token: () => readFileSync(node.path("token"), "utf8"),
    to: (end: string) => node.sent.filter(({ path }) => path.endsWith(end)),
    advance(ms: number) {
      aheadMs += ms;
    },
    /** As the next run of the timer: nothing is kept but the state folder. */
    async restart() {
      node.credentials = await openCredentials(parts, http);
      node.sent.length = 0;
    },
    async post(route: string, json: object) {
      const server = hubServer(config, undefined);
      const request = { server, url: config.hub?.url + route, body: JSON.stringify(json), timeoutMs: 60_000 };
      return readReply(
        await node.credentials.withBearer((headers) => send({ ...request, method: "POST", headers })),
        server,
      );
    },
    async checkIn(stacks: object[] = []) {
      const identity = { env_id: config.env_id, node_id: config.node_id };
      const reply = await node.post("/v1/agent/checkin", {
        ...identity,
        boot_id: "b",
        agent_version: "1",
        host: {},
        stacks,
      });
      if (reply.status === 200) await node.credentials.confirmEnrolled();
      return reply;
    },
    /** The values, in order. */
    async read(entries: Entry[], { deploy = "first", purpose = "apply", mount = "" } = {}) {
      const named = entries.map((entry, at) => ({ var: `V${at}`, key: "value", ...entry }));
      const values = await node.credentials
        .secrets({ deploy, mount })
        .read(named, purpose, new AbortController().signal);
      return named.map((entry) => values.get(entry.var)?.reveal());
    },
  };
  return node;
}

export async function nodeFrom(joinString: string, settings: object = {}) {
  const { node_id, env_id, hub, vault, grant } = decodeJoin(joinString);
  return Object.assign(await testNode({ node_id, env_id, hub, vault, ...settings }, grant), { grant });
}

/** Answers the next request to a route in the server's place, once. */
export function once(end: string, answer: Answer): Interceptor {
  let spent = false;
  return ({ path }) => {
    if (spent || !path.endsWith(end)) return undefined;
    spent = true;
    return answer;
  };
}
