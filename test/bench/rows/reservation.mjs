// How long the hub takes to reserve a placed stack, for which it must hear from every node of the plan.
import { once } from "node:events";
import { createServer } from "node:http";
import { Pool } from "undici";
import { startHub } from "../../lab/hub.ts";
import { atMost, elapsedMs, figure, median } from "../figures.mjs";
import { addNode, call } from "../simulated-node.mjs";
import { passTurn } from "../turns.mjs";

const stateOf = ({ url }, node) => ({ protocol: 1, node, coordinator_url: url, running: false, busy: false });

/** Like a real endpoint, it keeps no connection open. */
async function listenAs({ hub, servers }, node) {
  const state = JSON.stringify(stateOf(hub, node));
  const server = createServer((_, reply) => reply.setHeader("connection", "close").end(state));
  servers.push(server);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

async function pollAs({ hub, pool }, node) {
  const { token } = (await addNode(pool, hub, { node_id: node, placement: { address: null } })).placement;
  const poll = async (last) => {
    const { cursor, questions } = await call(pool, "POST", "/deployments/poll", token, { ...last, wait_s: 25 });
    void poll({ cursor, answers: questions.map(({ nonce }) => ({ nonce, state: stateOf(hub, node) })) }).catch(
      () => {},
    );
  };
  await poll({});
  return null;
}

async function reserveAmong(scene, kind, addressOf) {
  const admin = (method, path, json) => call(scene.pool, method, `/deployments${path}`, scene.hub.token, json);
  const save = async (plan) => admin("PUT", "", { ...(await admin("GET", "")).plan, ...plan });
  const nodes = {};
  for (let index = 0; index < scene.count; index++) nodes[`n${index}`] = await addressOf(scene, `n${index}`);
  await save({ nodes, deployments: { db: { instances: [{ node: "n0" }] } } });
  const times = [];
  for (let round = 0; round < 20; round++) {
    await passTurn();
    let reservation;
    times.push(
      await elapsedMs(async () => {
        reservation = await admin("POST", "/activate", { service: "db", node: "n0" });
      }),
    );
    await admin("DELETE", `/activations/${reservation.token}`);
  }
  await save({ deployments: {} });
  return [
    figure(`${scene.count} nodes ${kind}, median`, median(times), "ms"),
    atMost(1000, `${scene.count} nodes ${kind}, slowest of ${times.length}`, Math.max(...times), "ms"),
  ];
}

export async function measure({ small }) {
  const hub = await startHub();
  const scene = { hub, pool: new Pool(hub.url), servers: [], count: small ? 20 : 200 };
  try {
    const direct = await reserveAmong(scene, "with addresses", listenAs);
    return [...direct, ...(await reserveAmong(scene, "behind NAT", pollAs))];
  } finally {
    for (const server of scene.servers) server.close();
    await scene.pool.destroy();
  }
}
