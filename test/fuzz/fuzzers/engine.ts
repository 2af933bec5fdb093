import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { dockerEngine } from "../../../src/platform/engine/docker.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { expand, listOf, lists, MIB, word } from "../texts.ts";
import { briefly, type Reply, repliesTo } from "./replies.ts";

const Labels = { "com.docker.compose.project": "shop", "com.docker.compose.service": "app" };
const Mounts = [{ Type: "volume", Name: "v", Source: "/v", Destination: "/data", RW: true }];
const listed = { Id: "1", Names: ["/app"], Image: "i", ImageID: "2", State: "running", Status: "Up 2 hours", Labels };
const inspected = {
  Id: "1",
  Name: "/app",
  Image: "2",
  Config: { Image: "i", Labels },
  HostConfig: { RestartPolicy: { Name: "no" }, NetworkMode: "container:3" },
  Mounts,
  State: { Status: "running", StartedAt: "2024-01-01", Health: { Status: "unhealthy", Log: [{ Output: "no" }] } },
};
const image = { Id: "2", RepoTags: ["i:1"], Os: "linux", Architecture: "amd64", Config: { User: "1", Volumes: {} } };
const volume = { Driver: "local", Mountpoint: "/v", Options: { device: "/d", o: "bind" } };
const event = { Action: "die", Actor: { ID: "1", Attributes: Labels } };

const allText = (values) => assert(values.every((value) => typeof value === "string"));
const identified = (containers) => allText(containers.flatMap(({ id, name, state }) => [id, name, state]));
const present = (value) => (value === undefined ? [] : [value]);

const CALLS = {
  info: {
    sound: { ServerVersion: "26.1", DockerRootDir: "/d", DriverStatus: [["a", "b"]] },
    ask: (engine) => engine.info().then(({ version, storageRoots }) => allText([version, ...storageRoots])),
  },
  containers: { sound: [{ ...listed, Mounts }], ask: (engine) => engine.containers().then(identified) },
  networkUsers: {
    sound: [{ ...listed, NetworkSettings: { Networks: { n: {} } } }],
    ask: (engine) => engine.networkUsers("n").then(identified),
  },
  inspect: { sound: inspected, ask: (engine) => engine.inspect("1").then(present).then(identified) },
  settings: { sound: inspected, ask: (engine) => engine.settings("1") },
  logs: { sound: "text", ask: (engine) => engine.logs("1", 1).then((text) => allText([text])) },
  addedPaths: { sound: [{ Path: "/a", Kind: 1 }], ask: (engine) => engine.addedPaths("1").then(allText) },
  history: {
    sound: { ...event, timeNano: 1e18, Created: "2026-01-01T00:00:00Z" },
    ask: async (engine) => allText((await engine.history()).events.map(({ action }) => action)),
  },
  events: {
    sound: event,
    async ask(engine) {
      for await (const { action } of await engine.events(undefined, new AbortController().signal)) allText([action]);
    },
  },
  image: { sound: image, ask: async (engine) => allText(present(await engine.image("i")).map(({ id }) => id)) },
  images: { sound: [image], ask: async (engine) => allText((await engine.images("i")).map(({ id }) => id)) },
  removeNetwork: { sound: [{ Id: "1", Name: "n" }], ask: (engine) => engine.removeNetwork("n") },
  volume: { sound: volume, ask: async (engine) => allText([(await engine.volume("v"))?.path ?? ""]) },
  volumeDefinition: { sound: volume, ask: (engine) => engine.volumeDefinition("v") },
  projectVolumes: { sound: { Volumes: [{ Name: "v" }] }, ask: (engine) => engine.projectVolumes("p").then(allText) },
};

let current: Reply & { endless?: boolean };
let client: ReturnType<typeof start>;

/** The real client, and a server on loopback that gives the current input to every request. */
async function start() {
  const server = createServer(({ url }, response) => {
    const body = Buffer.from(expand(current.body) + (url.includes("/events") && !current.endless ? "\n" : ""));
    response.writeHead(current.status);
    if (!current.endless) return response.end(body);
    const more = () => response.write(body, (error) => error || response.destroyed || more());
    more();
  });
  // Else the server could close an idle connection just as it is used again.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  return dockerEngine({ DOCKER_HOST: `tcp://127.0.0.1:${server.address().port}` });
}

const replies: Fuzzer<typeof current> = {
  name: "any reply of the engine is usable, or a short, named error",
  codes: ["ENGINE_UNAVAILABLE"],
  runs: 150,
  inputs: repliesTo(CALLS, { message: "no such container" }),
  extremes: {
    "lists 100,000 deep": { call: "info", status: 200, body: ['{"DriverStatus":', ...lists(100_000), "}"] },
    "100,000 empty containers": { call: "containers", status: 200, body: listOf("{}", 100_000) },
    "a reason of 1 MiB": { call: "info", status: 500, body: word("a", MIB) },
    "a reply without end": { call: "containers", status: 200, body: [[" ", MIB]], endless: true },
    "an event without end": { call: "events", status: 200, body: [[" ", MIB]], endless: true },
    "20,000 empty frames of logs": { call: "logs", status: 200, body: [["\0", 160_000]] },
  },
  async check(reply) {
    current = reply;
    client ??= start();
    await briefly(async () => CALLS[reply.call].ask(await client));
  },
};

export const engine = [replies];
