// One hub under a fleet of simulated nodes, all on loopback.
import { once } from "node:events";
import { Client } from "undici";
import { tempDir } from "../../lab/files.ts";
import { startHub } from "../../lab/hub.ts";
import { until } from "../../lab/process.mjs";
import { atLeast, atMost, elapsedMs, figure, percentile } from "../figures.mjs";
import { cpuMs, pssMb } from "../processes.mjs";
import { publish } from "../scene.mjs";
import { call, SimulatedNode } from "../simulated-node.mjs";
import { passTurn } from "../turns.mjs";

const CONNECTIONS = 64;
const WAIT_S = 280;
const POLLING = { agent_version: "polling" };

const shop = (version) => tempDir({ "compose.yaml": `name: shop\nservices:\n  web:\n    image: shop:${version}\n` });

/** Gives the function that tells the CPU time which each server has since taken, for one of `count` requests. */
function meter({ servers }) {
  const before = Object.entries(servers).map(([name, takenMs]) => [name, takenMs, takenMs()]);
  return (count) => before.map(([name, takenMs, ms]) => [name, ((takenMs() - ms) * 1000) / count]);
}

/** Calls `work` for each node, as fast as the hub answers over a fixed number of connections. */
async function load(scene, nodes, work) {
  await passTurn();
  const [spent, latencies, queue] = [meter(scene), [], nodes.values()];
  const drain = async (client) => {
    for (const node of queue) latencies.push(await elapsedMs(() => work(node, client)));
  };
  const tookMs = await elapsedMs(() => Promise.all(scene.clients.map(drain)));
  return {
    perSecond: (nodes.length * 1000) / tookMs,
    p99Ms: percentile(latencies, 0.99),
    cpuUs: spent(nodes.length),
  };
}

/** Gives the polls once the hub holds them all, which a new agent version in its list of nodes tells. */
async function holdPolls({ hub, clients }, nodes) {
  const polls = [];
  for (const node of nodes) {
    const client = new Client(hub.url);
    const poll = node.checkIn(client, { cursor: node.reply.cursor, wait_s: WAIT_S, ...POLLING });
    // Its failure is met when the polls are awaited.
    poll.catch(() => undefined).finally(() => client.close());
    polls.push(poll);
    await once(client, "connect");
  }
  const listed = async () => (await call(clients[0], "GET", "/v1/nodes", hub.token)).nodes;
  await until(async () => (await listed()).every((node) => node.agent_version === POLLING.agent_version), {
    intervalMs: 2000,
  });
  return polls;
}

async function measureFleet(scene, nodes) {
  const { hub } = scene;
  const checkIn = (node, client) => node.checkIn(client);
  const tick = async (node, client) => {
    await node.checkIn(client);
    if (node.sendsHeartbeats) await node.report(client);
  };
  await load(scene, nodes, (node, client) => node.enrol(client, hub));
  await publish(hub, shop(1));
  await load(scene, nodes, checkIn);
  const reports = await load(scene, nodes, (node, client) => node.report(client, { work: "deploy", number: 1 }));
  const changed = await load(scene, nodes, checkIn);
  await load(scene, nodes, tick);
  const ticks = await load(scene, nodes, tick);

  const polls = await holdPolls(scene, nodes);
  const unchanged = await load(scene, [...nodes, ...nodes, ...nodes], (node, client) => node.checkIn(client, POLLING));
  const heldMb = pssMb(hub.pid());
  await passTurn();
  const spent = meter(scene);
  const reachMs = await elapsedMs(() => Promise.all([publish(hub, shop(2)), ...polls]));
  if (nodes.some(({ wanted, applied }) => wanted.sha === applied.sha)) throw new Error("A node missed the publish.");
  return [
    atMost(600, `${nodes.length} long polls held, PSS`, heldMb, "MB"),
    atLeast(3000, "unchanged check-ins", unchanged.perSecond, "/s"),
    atMost(100, "their p99", unchanged.p99Ms, "ms"),
    atMost(5, `a publish reaches all ${nodes.length}`, reachMs / 1000, "s"),
    ...Object.entries({
      "an unchanged check-in": unchanged.cpuUs,
      "an idle tick": ticks.cpuUs,
      "a changed check-in": changed.cpuUs,
      "the report of a deploy": reports.cpuUs,
      "a publish, per node": spent(nodes.length),
    }).flatMap(([what, cpuUs]) => cpuUs.map(([server, us]) => figure(`${server} CPU for ${what}`, us, "µs"))),
  ];
}

/** On SQLite, unless `args` name a database. `servers` tell the CPU time of what else takes part. */
export async function measure({ small, args = [], servers }) {
  const nodes = Array.from({ length: small ? 1000 : 10_000 }, (_, index) => new SimulatedNode(`node-${index}`));
  const hub = await startHub({ args: ["--limit", `long_poll_s=${WAIT_S}`, ...args] });
  const clients = Array.from({ length: CONNECTIONS }, () => new Client(hub.url));
  const scene = { hub, clients, servers: { hub: () => cpuMs(hub.pid()), ...servers } };
  return measureFleet(scene, nodes).finally(() => Promise.all(clients.map((client) => client.destroy())));
}
