import { packFolder } from "../../../src/bundle/pack.ts";
import { newToken, storeToken } from "../../../src/hub/auth/tokens.ts";
import type { Hub } from "../../../src/hub/hub.ts";
import { setEnvWindow } from "../../../src/hub/reconcile/rules.ts";
import { exchange } from "../../../src/platform/http/http.ts";
import type { Window } from "../../../src/protocol/rules.ts";
import { Computer } from "../host/computer.ts";
import { HUB_URL, Hubs } from "../hub/hubs.ts";
import type { World } from "../kernel/world.ts";
import { type Network, OPERATOR } from "../network.ts";
import { filesOf, type Project, STACK } from "./project.ts";

export const ENV = "/v1/envs/prod";
const SERVER = { name: "hub", unreachable: "HUB_UNAVAILABLE" } as const;

/** Packs a project on a computer of its own. */
export async function pack(world: World, project: Project) {
  const computer = new Computer(world, OPERATOR);
  for (const [path, text] of Object.entries(filesOf(project))) computer.files.store(`/project/${path}`, text);
  const { sha, manifest } = await packFolder(
    "/project",
    { outFile: "/bundle" },
    computer.toolsOf(computer.spawn()).disk,
  );
  return { sha, stack: manifest.stack, needs: manifest.needs, bundle: computer.files.require("/bundle").data };
}

/** The hub, as its operator uses it. A refusal is thrown, with its `status` and `code`. */
export class StoryHub {
  readonly hubs: Hubs;
  /** No log and no table may hold one of these. */
  readonly secretValues = new Set<string>();
  #token = newToken();
  #tokensMade = 0;
  #hub: Hub;
  readonly #http;

  constructor(
    private readonly world: World,
    network: Network,
  ) {
    this.hubs = new Hubs(world, network, 1);
    this.#http = network.httpOf(new Computer(world, OPERATOR).spawn());
  }

  async start(production: boolean) {
    const admin = { name: "admin", role: "admin", envs: [], stacks: [], privileged: true } as const;
    this.#hub = await this.hubs.start();
    await this.#hub.write("tokens", (tx) => storeToken(tx, this.#token, admin, "hub"));
    await this.call("POST", "/v1/envs", { env_id: "prod", production });
  }

  /** A path with no leading slash is within the environment. */
  async call(method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE", path: string, content?: object) {
    const url = HUB_URL + (path.startsWith("/") ? path : `${ENV}/${path}`);
    const body = content instanceof Buffer ? { body: content } : { json: content };
    const headers = { authorization: `Bearer ${this.#token}` };
    const { status, json, text } = await exchange(this.#http, {
      server: SERVER,
      method,
      url,
      headers,
      timeoutMs: 90_000,
      ...body,
    });
    if (status >= 300) throw Object.assign(new Error(`${method} ${path}: ${text}`), json, { status });
    return json;
  }

  /** Follows a node's logs until the stream ends. `onCaughtUp` tells that the node has taken the task. */
  async followLogs(node: string, onCaughtUp: () => void) {
    const { channel } = await this.#http.send({
      ...{ server: SERVER, method: "GET", timeoutMs: 90_000 },
      url: `${HUB_URL}${ENV}/stacks/${STACK}/tasks/logs?node=${node}`,
      headers: { authorization: `Bearer ${this.#token}`, upgrade: "websocket" },
    });
    await channel.send(JSON.stringify({ task: { kind: "logs", stack: STACK, follow: true } }));
    for (let frame = await channel.receive(); frame !== undefined; frame = await channel.receive()) {
      const { type } = JSON.parse(frame);
      if (type === "ready") await channel.send(JSON.stringify({ type: "go" }));
      if (type === "caught_up") onCaughtUp();
      if (type === "end") channel.close();
    }
  }

  /** Makes the calls of `work` with a deployer's token that is limited to one stack. */
  async limitedTo<T>(stack: string, work: () => Promise<T>) {
    const admin = this.#token;
    const wish = { name: `limited-${++this.#tokensMade}`, role: "deployer", stacks: [stack] };
    this.#token = (await this.call("POST", "/v1/tokens", wish)).token;
    try {
      return await work();
    } finally {
      this.#token = admin;
    }
  }

  async upload(project: Project) {
    const { sha, stack, bundle } = await pack(this.world, project);
    await this.call("PUT", `stacks/${stack}/bundles/${sha}`, bundle);
    return { sha, stack };
  }

  /** `fields` go into the request, such as `nodes`, `waves` or `allow_rollback`. */
  async publish(project: Project, fields = {}) {
    const { sha, stack } = await this.upload(project);
    return { ...(await this.order("publish", { sha, ...fields }, stack)), sha };
  }

  /** `rollback`, `refresh`, `down`, `freeze` and the like. */
  order(verb: string, fields = {}, stack = STACK) {
    return this.call("POST", `stacks/${stack}/${verb}`, fields);
  }

  setSecret(path: string, value: string) {
    this.secretValues.add(value);
    return this.call("PUT", "secrets", { path, value });
  }

  setVars(values: Record<string, string | null>, fields = {}) {
    return this.call("POST", "vars", { values, ...fields });
  }

  /** The environment's, as a sync sets it. */
  async setWindow(window: Window | undefined) {
    await this.#hub.write([], (tx) => setEnvWindow(tx, "prod", window, "admin"));
  }

  /** By the hub's clock. */
  now() {
    return this.#hub.clock.now();
  }

  /** What the hub knows of a stack on one node. */
  async view(node = "a", stack = STACK) {
    return (await this.call("GET", `stacks/${stack}/nodes`)).nodes.find(({ node_id }) => node_id === node);
  }

  /** The hub's events, the oldest first. */
  events() {
    return this.hubs.database.db.selectFrom("events").selectAll().orderBy("id").execute();
  }
}
