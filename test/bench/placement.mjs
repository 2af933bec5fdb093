// How long the built hub takes to reserve a placed stack: `node test/bench/placement.mjs [NODES] [DATABASE_URL]`.
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { request } from "undici";
import { freePort, start, untilReady } from "../lab/process.mjs";

const [count = "200", databaseUrl] = process.argv.slice(2);
const ROUNDS = 20;
const tugd = fileURLToPath(new URL("../../dist/tugd.cjs", import.meta.url));
const dir = mkdtempSync(join(tmpdir(), "tugd-bench-"));
const url = `http://127.0.0.1:${await freePort()}`;
const serve = ["hub", "serve", "--data-dir", dir, "--listen", new URL(url).host];
const hub = start([process.execPath, tugd, ...serve, ...(databaseUrl ? ["--database-url", databaseUrl] : [])]);
await untilReady(hub, "The hub", () => hub.output.includes("Listening on"));
const admin = readFileSync(join(dir, "admin.token"), "utf8").trim();

async function call(method, path, json, token = admin) {
  const options = { method, headers: { authorization: `Bearer ${token}` }, body: JSON.stringify(json) };
  const { statusCode, body } = await request(url + path, options);
  if (statusCode !== 200) throw new Error(`${path} gave ${statusCode}: ${await body.text()}`);
  return body.json();
}

/** Unlike the time on the clock, it hardly depends on what else the machine does. */
const hubCpuMs = () => Number(readFileSync(`/proc/${hub.pid}/schedstat`, "utf8").split(" ")[0]) / 1e6;

const stateOf = (node) => ({ protocol: 1, node, coordinator_url: url, running: false, busy: false });

/** Like a real endpoint, it keeps no connection open. */
async function listenAs(node) {
  const server = createServer((_, reply) => reply.setHeader("connection", "close").end(JSON.stringify(stateOf(node))));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

async function pollAs(node) {
  const added = await call("POST", "/v1/envs/default/nodes", { node_id: node, placement: { address: null } });
  const { token } = JSON.parse(Buffer.from(added.join.split(".")[1], "base64url")).placement;
  const poll = async (last) => {
    const { cursor, questions } = await call("POST", "/deployments/poll", { ...last, wait_s: 25 }, token);
    void poll({ cursor, answers: questions.map(({ nonce }) => ({ nonce, state: stateOf(node) })) }).catch(() => {});
  };
  await poll({});
  return null;
}

async function measure(name, addressOf) {
  const nodes = {};
  for (let n = 0; n < Number(count); n++) nodes[`n${n}`] = await addressOf(`n${n}`);
  const save = async (plan) => call("PUT", "/deployments", { ...(await call("GET", "/deployments")).plan, ...plan });
  await save({ nodes, deployments: { db: { instances: [{ node: "n0" }] } } });
  const [times, cpuBefore] = [[], hubCpuMs()];
  for (let round = 0; round < ROUNDS; round++) {
    const began = performance.now();
    const { token } = await call("POST", "/deployments/activate", { service: "db", node: "n0" });
    times.push(Math.round(performance.now() - began));
    await call("DELETE", `/deployments/activations/${token}`);
  }
  const cpu = `${Math.round((hubCpuMs() - cpuBefore) / ROUNDS)} ms of the hub's CPU each`;
  await save({ deployments: {} });
  times.sort((a, b) => a - b);
  console.log(`${count} nodes ${name}: median ${times[ROUNDS / 2]} ms, slowest ${times.at(-1)} ms, ${cpu}`);
}

try {
  await measure("with addresses", listenAs);
  await measure("behind NAT", pollAs);
  console.log(`load average ${loadavg()[0].toFixed(1)}`);
} finally {
  await hub.stop();
  rmSync(dir, { recursive: true });
}
