// From the command that submits a new container to the time at which the engine says that it started.
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "undici";
import { until } from "../../lab/process.mjs";
import { atMost, figure, inTurns, median } from "../figures.mjs";
import { startNomad } from "../nomad.mjs";
import { publish, stackDir, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

/** No question to the engine is to slow a start, and nothing that follows a start is to slow the next. */
const REST_MS = 1200;

async function timeStart(engine, name, submit) {
  const get = async (path) => (await engine.request({ method: "GET", path })).body.json();
  const isOurs = ({ Names }) => Names[0].startsWith(`/${name}-`);
  const began = Date.now();
  await submit();
  await sleep(REST_MS);
  const { Id } = await until(async () => (await get("/containers/json")).find(isOurs), { what: name });
  return { began, started: Date.parse((await get(`/containers/${Id}/json`)).State.StartedAt) };
}

function loggedAt(daemon, name, word) {
  const line = daemon.output.split("\n").find((text) => text.includes(`"stack":"${name}","msg":"${word} `));
  return Date.parse(JSON.parse(line).time);
}

const span = (runs, from, to) => median(runs.map((run) => run[to] - run[from]));

export async function measure({ small }) {
  const hub = await startHubWithSecret();
  const host = await startNode(hub);
  const [nomad, daemon] = await Promise.all([startNomad(host), startDaemon(host)]);
  const engine = new Client("http://docker", { socketPath: host.socketPath });
  const [tugd, peer] = await inTurns(small ? 1 : 9, [
    async (round) => {
      const name = `tugd${round}`;
      const dir = stackDir(name, 1, { network_mode: "bridge" });
      const times = await timeStart(engine, name, () => publish(hub, dir));
      return { ...times, preparing: loggedAt(daemon, name, "Preparing"), starting: loggedAt(daemon, name, "Starting") };
    },
    (round) => timeStart(engine, `nomad${round}`, () => nomad.run(`nomad${round}`, "bridge")),
  ]).finally(() => engine.destroy());
  const [ownMs, peerMs] = [tugd, peer].map((runs) => span(runs, "began", "started"));
  return [
    figure("tugd publish to container started", ownMs, "ms"),
    figure("of that, until the daemon begins", span(tugd, "began", "preparing"), "ms"),
    figure("of that, preparing the release", span(tugd, "preparing", "starting"), "ms"),
    figure("of that, compose up", span(tugd, "starting", "started"), "ms"),
    figure("nomad job run to container started", peerMs, "ms"),
    atMost(1, "publish to started, against Nomad", ownMs / peerMs, "×"),
  ];
}
