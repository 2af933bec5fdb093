// One built hub on SQLite under a fleet of simulated nodes: `node test/bench/hub.mjs [NODES]`.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Client } from "undici";
import { freePort, until } from "../lab/process.mjs";

const NODES = Number(process.argv[2] ?? 10_000);
const CONNECTIONS = 64;
const CLOCK_TICK_MS = 10;
const tugd = fileURLToPath(new URL("../../dist/tugd.cjs", import.meta.url));
const dir = mkdtempSync(join(tmpdir(), "tugd-bench-"));
const listen = `127.0.0.1:${await freePort()}`;
const url = `http://${listen}`;
const limits = ["--limit", "long_poll_s=280", "--limit", `operator_requests=${NODES * 10}`];
const hub = spawn(
  process.execPath,
  [tugd, "hub", "serve", "--json", "--data-dir", dir, "--listen", listen, ...limits],
  { stdio: ["ignore", "pipe", "inherit"] },
);
const clients = Array.from({ length: CONNECTIONS }, () => new Client(url));

function hubCpuMs() {
  const fields = readFileSync(`/proc/${hub.pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) * CLOCK_TICK_MS;
}

const hubPssMb = () =>
  Math.round(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${hub.pid}/smaps_rollup`, "utf8"))[1] / 1024);

async function post(client, path, token, json) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const { statusCode, body } = await client.request({ method: "POST", path, headers, body: JSON.stringify(json) });
  if (statusCode !== 200) throw new Error(`${path} gave ${statusCode}: ${await body.text()}`);
  return body.json();
}

/** Calls `work` for each node over a few connections, and prints the rate, the p99 and the hub's CPU time for each. */
async function measure(name, nodes, work) {
  const [began, cpuBefore, latencies, queue] = [performance.now(), hubCpuMs(), [], nodes.values()];
  await Promise.all(
    clients.map(async (client) => {
      for (const node of queue) {
        const sent = performance.now();
        await work(client, node);
        latencies.push(performance.now() - sent);
      }
    }),
  );
  const perSecond = Math.round((nodes.length * 1000) / (performance.now() - began));
  const p99 = Math.round(latencies.sort((a, b) => a - b)[Math.floor(latencies.length * 0.99)]);
  console.log(
    `${name}: ${perSecond}/s, p99 ${p99} ms, ${Math.round(((hubCpuMs() - cpuBefore) * 1000) / nodes.length)} µs of hub CPU each`,
  );
}

async function enrol(client, node, adminToken) {
  const added = await post(client, "/v1/envs/default/nodes", adminToken, { node_id: node.id });
  const { grant } = JSON.parse(Buffer.from(added.join.split(".")[1], "base64url"));
  node.token = (await post(client, "/v1/auth/jwt-tenancy/login", undefined, { jwt: grant })).auth.client_token;
}

const containers = [{ name: "shop-web-1", service: "web", image: "shop", state: "running", health: "healthy" }];

async function checkIn(client, node, poll = {}) {
  const host = { hostname: node.id, os: "Debian 13", kernel: "6.12", free_bytes: Math.floor(Math.random() * 1e10) };
  const stacks = node.applied
    ? [{ name: "shop", applied_sha: node.applied.sha, generation: node.applied.generation, containers }]
    : [];
  const body = { env_id: "default", node_id: node.id, boot_id: "boot", agent_version: "1", host, stacks, ...poll };
  node.reply = await post(client, "/v1/agent/checkin", node.token, body);
}

function report(client, node, extra = {}) {
  const [{ desired_sha: sha, generation }] = node.reply.stacks;
  node.applied = { sha, generation };
  return post(client, "/v1/agent/report", node.token, {
    stack: "shop",
    result: "applied",
    containers,
    ...node.applied,
    ...extra,
  });
}

function publish(version) {
  mkdirSync(join(dir, "shop"), { recursive: true });
  writeFileSync(join(dir, "shop/compose.yaml"), `services:\n  web:\n    image: shop:${version}\n`);
  const operator = ["--env", "default", "--hub", url, "--token-file", join(dir, "admin.token")];
  return promisify(execFile)(process.execPath, [tugd, "publish", join(dir, "shop"), ...operator]);
}

/** Each poll carries a new agent version, so the hub's list of nodes tells when it holds them all. */
async function untilAllAreHeld() {
  const headers = { authorization: `Bearer ${readFileSync(join(dir, "admin.token"), "utf8").trim()}` };
  const listed = async () => (await (await fetch(`${url}/v1/nodes`, { headers })).json()).nodes;
  await until(async () => (await listed()).every((node) => node.agent_version === "polling"), { intervalMs: 2000 });
}

async function fanOut(nodes) {
  const polls = [];
  for (const node of nodes) {
    const client = new Client(url);
    polls.push(
      checkIn(client, node, { cursor: node.reply.cursor, wait_s: 280, agent_version: "polling" }).finally(() =>
        client.close(),
      ),
    );
    await once(client, "connect");
  }
  await untilAllAreHeld();
  console.log(`${nodes.length} long polls held: ${hubPssMb()} MB PSS`);
  const [began, cpuBefore] = [performance.now(), hubCpuMs()];
  await Promise.all([publish(2), ...polls]);
  const told = nodes.filter((node) => node.reply.stacks[0].action === "apply").length;
  console.log(
    `a publish reached ${told} in ${Math.round(performance.now() - began)} ms, with ${hubCpuMs() - cpuBefore} ms of hub CPU`,
  );
}

try {
  await Promise.race([once(hub.stdout, "data"), once(hub, "exit")]);
  const adminToken = readFileSync(join(dir, "admin.token"), "utf8").trim();
  const nodes = Array.from({ length: NODES }, (_, n) => ({ id: `node-${n}` }));
  await measure("enrolments", nodes, (client, node) => enrol(client, node, adminToken));
  await publish(1);
  await measure("first check-ins", nodes, checkIn);
  await measure("reports of a deploy", nodes, (client, node) => report(client, node, { work: "deploy" }));
  await measure("changed check-ins", nodes, checkIn);
  await measure("first heartbeats", nodes, report);
  await measure("unchanged heartbeats", nodes, report);
  await measure("unchanged check-ins", [...nodes, ...nodes, ...nodes], checkIn);
  await fanOut(nodes);
  console.log(`load average: ${loadavg()[0].toFixed(1)}`);
} finally {
  await Promise.all(clients.map((client) => client.destroy()));
  if (hub.kill()) await once(hub, "exit");
  rmSync(dir, { recursive: true });
}
