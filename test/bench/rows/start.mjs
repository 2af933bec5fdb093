// From the command that submits a new container to the time at which the engine says that it started.
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "undici";
import { until } from "../../lab/process.mjs";
import { atMost, figure, inTurns, median } from "../figures.mjs";
import { startNomad } from "../nomad.mjs";
import { publish, stackDir, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

/** What follows one start is not to slow the next. */
const REST_MS = 1000;

async function startMs(engine, name, submit) {
  const get = async (path) => (await engine.request({ method: "GET", path })).body.json();
  const isOurs = ({ Names }) => Names[0].startsWith(`/${name}-`);
  const beganMs = Date.now();
  await submit();
  await sleep(REST_MS);
  const { Id } = await until(async () => (await get("/containers/json")).find(isOurs), { what: name });
  return Date.parse((await get(`/containers/${Id}/json`)).State.StartedAt) - beganMs;
}

export async function measure({ small }) {
  const hub = await startHubWithSecret();
  const host = await startNode(hub);
  const [nomad] = await Promise.all([startNomad(host), startDaemon(host)]);
  const engine = new Client("http://docker", { socketPath: host.socketPath });
  const [tugd, peer] = await inTurns(small ? 2 : 9, [
    (round) => {
      const dir = stackDir(`tugd${round}`, 1, { network_mode: "bridge" });
      return startMs(engine, `tugd${round}`, () => publish(hub, dir));
    },
    (round) => startMs(engine, `nomad${round}`, () => nomad.run(`nomad${round}`, "bridge")),
  ]).finally(() => engine.destroy());
  return [
    figure("tugd publish to container started", median(tugd), "ms"),
    figure("nomad job run to container started", median(peer), "ms"),
    atMost(1, "publish to started, against Nomad", median(tugd) / median(peer), "×"),
  ];
}
