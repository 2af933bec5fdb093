// The daemon and Nomad's client on one engine, each at rest after it has started five containers.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../lab/process.mjs";
import { atMost, figure } from "../figures.mjs";
import { startNomad } from "../nomad.mjs";
import { cpuMs, ownMemoryMb, pssMb, sum } from "../processes.mjs";
import { publish, stackDir, stackNames, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

const STACKS = stackNames(5);

/** Nothing here is timed, so two builds are measured at once. */
export const isUntimed = true;

export async function measure({ small }) {
  // The window spans two check-ins, and is placed so that neither falls on its edge.
  const [settleMs, windowMs] = small ? [2000, 5000] : [40_000, 60_000];
  const hub = await startHubWithSecret();
  const host = await startNode(hub);
  const [nomad, daemon] = await Promise.all([startNomad(host), startDaemon(host)]);
  for (const stack of STACKS)
    await Promise.all([publish(hub, stackDir(stack, 1), "--wait"), nomad.run(`job-${stack}`)]);
  await until(async () => (await host.docker(["ps", "-q"])).split("\n").length === STACKS.length * 2);
  await sleep(settleMs);

  const peers = nomad.clientPids();
  const spent = () => [cpuMs(daemon.pid), sum(peers.map(cpuMs))];
  const before = spent();
  await sleep(windowMs);
  const [ownShare, peerShare] = spent().map((ms, index) => ((ms - before[index]) * 100) / windowMs);
  const [ownMb, peerMb] = [pssMb(daemon.pid), sum(peers.map(pssMb))];
  return [
    atMost(75, "idle daemon, PSS", ownMb, "MB"),
    figure("of that, not the pages of Node's own program", ownMemoryMb(daemon.pid), "MB"),
    figure(`Nomad's client and its ${peers.length - 1} helpers, PSS`, peerMb, "MB"),
    atMost(0.25, "memory, against Nomad", ownMb / peerMb, "×"),
    atMost(0.2, "idle daemon, share of a core", ownShare, "%"),
    figure("Nomad's client and helpers, share of a core", peerShare, "%"),
  ];
}
