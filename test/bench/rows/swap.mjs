// Deploys under load, through every path by which a client can come, beside Compose alone on the same project.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { tempDir } from "../../lab/files.ts";
import { succeeded, until } from "../../lab/process.mjs";
import { HOST_V6, startScene } from "../../lab/web/scene.ts";
import * as web from "../../lab/web/web.ts";
import { atLeast, atMost, elapsedMs, figure, inTurns, median } from "../figures.mjs";

const DRAIN_S = 12;
/** With the start of a deploy, that is the 2 s after which a connection is idle. */
const IDLE_MS = 1200;
const total = (seen, key) => Object.values(seen).reduce((sum, path) => sum + path[key], 0);
const slowest = (seen) => Object.entries(seen).toSorted(([, a], [, b]) => b.slowestMs - a.slowestMs)[0];

/** The same folder serves tugd and Compose. */
function deployers(host, proxies, { name = "shop", port = 8080 } = {}) {
  // tugd would take a folder that another part has applied for a rollback.
  const PART = randomUUID();
  const folder = (version, { FAULT = "", ...manifest } = {}) => {
    const routed = proxies.traefik && web.routedByTraefik;
    const own = { ports: [`${port}:80`], environment: { FAULT, PART, CLOSE_IDLE_MS: "500" }, ...routed };
    const services = { web: web.webApp(String(version), own) };
    return tempDir({
      "compose.yaml": JSON.stringify({ name, services: { ...services, ...proxies } }),
      "tugd.yaml": JSON.stringify({ allow_privileged: true, settle_s: 0, ...manifest }),
    });
  };
  const attempt = (...args) => host.tugd(["apply", folder(...args)]);
  return {
    attempt,
    apply: async (...args) => succeeded(await attempt(...args), "tugd apply"),
    remove: async () => succeeded(await host.tugd(["remove", name]), "tugd remove"),
    async up(version) {
      await host.docker(["compose", "up", "-d"], { cwd: folder(version) });
      const answers = async () => (await host.get(`http://127.0.0.1:${port}/`)).startsWith(`${version} `);
      await until(answers, { intervalMs: 20 });
    },
    down: () => host.docker(["compose", "--project-name", name, "down"]),
  };
}

/** Each is loaded in a turn of its own. Together they would leave two cores no time for a deploy. */
const CLIENTS = {
  published: ({ host, outside }, at) => [
    web.fromNamespace(outside.spawn, {
      outside: at(host.address, 8080),
      "outside, kept alive": { ...at(host.address, 8080), kind: "kept-alive" },
      "outside, IPv6": at(`[${HOST_V6}]`, 8080),
    }),
    web.fromNamespace(host.spawn, { loopback: at("127.0.0.1", 8080) }),
  ],
  proxied: ({ host, outside }, at) => [
    web.fromNamespace(outside.spawn, {
      nginx: at(host.address, 8081),
      Caddy: at(host.address, 8082),
      Traefik: at(host.address, 8083),
    }),
    web.fromContainer(host, "shop_default", { "another container": at("web", 80) }),
  ],
};

function startLoad(scene, rate, ...groups) {
  const at = (address, port) => ({ url: `http://${address}:${port}/`, rate });
  return web.underLoad(...groups.flatMap((group) => CLIENTS[group](scene, at)));
}

const everyProxy = ({ host, engine }) => ({
  nginx: web.nginx("web", { ports: ["8081:80"], depends_on: ["web"] }),
  caddy: web.caddy("web:80", { ports: ["8082:80"] }),
  // Hosts with the oldest engine are those with an old Traefik, which takes other labels.
  traefik:
    engine === "20.10"
      ? web.traefik2(host, { ports: ["8083:80"] })
      : web.traefik(host, { ports: ["8083:80"], ...web.traefikImage() }),
});

async function swapsUnderLoad(group, scene, { swaps, rate }) {
  const { apply, remove } = deployers(scene.host, everyProxy(scene));
  await apply(0);
  const load = await startLoad(scene, rate, group);
  // Clients and proxies are slow at their first requests.
  await sleep(1000);
  await load.sinceLast();
  await sleep(swaps * 250);
  const atRest = await load.sinceLast();
  for (let version = 1; version <= swaps; version++) await apply(version);
  const swapped = await load.stop();
  for (const [path, errors] of Object.entries(web.failures(swapped))) console.error(`${path}: ${errors}`);
  await remove();
  const [[, rest], [worstPath, worst]] = [slowest(atRest), slowest(swapped)];
  return [
    ...Object.entries(swapped).map(([path, { sent, failed }]) => atMost(0, `${path}: failed of ${sent}`, failed)),
    figure(`${group}: slowest request at rest`, rest.slowestMs, "ms"),
    atMost(250, `${worstPath}: slowest in a swap, beyond that`, worst.slowestMs - rest.slowestMs, "ms"),
  ];
}

async function composeUnderLoad(group, scene, { swaps, rate }) {
  const { up, down } = deployers(scene.host, everyProxy(scene));
  await up(0);
  const load = await startLoad(scene, rate, group);
  await load.sinceLast();
  for (let version = 1; version <= swaps; version++) await up(version);
  const seen = await load.stop();
  await down();
  return Object.entries(seen).map(([path, { sent, failed }]) => figure(`${path}: with Compose, of ${sent}`, failed));
}

async function hardCases(scene, { rate }) {
  const { host, outside } = scene;
  const { apply, attempt, remove } = deployers(host, everyProxy(scene));
  await apply(0);
  const load = await startLoad(scene, rate, "published", "proxied");
  const old = await host.docker(["ps", "-q", "-f", "name=shop-web-1"]);
  const run = () => host.docker(["inspect", "-f", "{{.State.StartedAt}} {{.State.Status}}", old]).catch(() => "gone");
  const before = await run();
  await load.sinceLast();
  for (const broken of [{ FAULT: "crash" }, { FAULT: "deaf", healthy_timeout_s: 2 }]) {
    const { output } = await attempt(broken.FAULT, broken);
    if (!output.includes("UNHEALTHY")) throw new Error(`A broken release was not tried:\n${output}`);
  }
  const [broken, touched] = [await load.stop(), Number((await run()) !== before)];

  const url = `http://${host.address}:8080/`;
  const lasting = await web.underLoad(
    web.fromNamespace(outside.spawn, {
      download: { url: `${url}download/100`, kind: "download" },
      socket: { url, kind: "socket" },
      silent: { url, kind: "silent socket" },
    }),
  );
  await apply("last", { drain_s: DRAIN_S });
  const { download, socket, silent } = await lasting.stop();
  for (const [path, errors] of Object.entries(web.failures(broken))) console.error(`${path}: ${errors}`);
  await remove();
  return [
    atMost(0, `releases that fail: failed of ${total(broken, "sent")}`, total(broken, "failed")),
    atMost(0, "releases that fail: old containers touched", touched),
    atMost(0, "a 10 s download: failed", download.failed),
    atLeast(DRAIN_S, "a WebSocket lasts", socket.slowestMs / 1000, "s"),
    atLeast(DRAIN_S, "a silent WebSocket lasts", silent.slowestMs / 1000, "s"),
  ];
}

/** A start is what Compose alone takes, for a twin of the service, until the new container answers on its own port. */
async function whenIdle(fronts, { host, outside }, { rounds }) {
  const idle = (port) => ({ url: `http://${host.address}:${port}/`, kind: "idle" });
  const twin = deployers(host, {}, { name: "twin", port: 8090 });
  await twin.up("first");
  const figures = [];
  for (const [front, proxiesOf] of Object.entries(fronts)) {
    const { apply, remove } = deployers(host, proxiesOf(host, { ports: ["8081:80"] }));
    await apply("first");
    let clients;
    const start = async (round) => {
      clients = await web.underLoad(web.fromNamespace(outside.spawn, { own: idle(8080), proxied: idle(8081) }));
      const [ms] = await Promise.all([elapsedMs(() => twin.up(`${figures.length}.${round}`)), sleep(IDLE_MS)]);
      return ms;
    };
    const swap = (round) => elapsedMs(() => apply(round)).finally(clients.stop);
    const [startMs, swapMs] = (await inTurns(rounds, [start, swap])).map(median);
    await remove();
    figures.push(
      figure(`${front}: one start of the service`, startMs, "ms"),
      atMost(2000, `${front}: the deploy, beyond two starts`, swapMs - 2 * startMs, "ms"),
    );
  }
  await twin.down();
  return figures;
}

/** Each leaves the host as it found it. */
export const parts = {
  swapsPublished: swapsUnderLoad.bind(null, "published"),
  swapsProxied: swapsUnderLoad.bind(null, "proxied"),
  composePublished: composeUnderLoad.bind(null, "published"),
  composeProxied: composeUnderLoad.bind(null, "proxied"),
  hardCases,
  whenIdle: whenIdle.bind(null, {
    nginx: (_, more) => ({ nginx: web.nginx("web", { ...more, depends_on: ["web"] }) }),
    Traefik: (host, more) => ({ traefik: web.traefik(host, { ...more, ...web.traefikImage() }) }),
    "Traefik 2": (host, more) => ({ traefik: web.traefik2(host, more) }),
  }),
  whenUnknown: whenIdle.bind(null, { "unknown Traefik": (host, more) => ({ traefik: web.traefik(host, more) }) }),
};

export async function measure({ small }) {
  const size = small ? { swaps: 1, rate: 10, rounds: 1 } : { swaps: 20, rate: 100, rounds: 3 };
  const figures = [];
  for (const engine of small ? ["28"] : ["20.10", "26", "28"]) {
    const scene = await startScene(engine);
    for (const part of Object.values(parts))
      for (const one of await part(scene, size)) figures.push({ ...one, name: `${engine}, ${one.name}` });
    await scene.stop();
  }
  return figures;
}
