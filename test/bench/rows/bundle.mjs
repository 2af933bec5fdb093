// The peak memory of a new daemon that deploys one bundle: a small one, and one of 200 MiB.
import { randomBytes } from "node:crypto";
import { writeFiles } from "../../lab/files.ts";
import { atMost, figure } from "../figures.mjs";
import { peakMb } from "../processes.mjs";
import { publish, stackDir, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

const MIB = 2 ** 20;

async function peakOfDeploy(hub, host, version, bytes) {
  const dir = stackDir("shop", version, { volumes: ["./content:/content:ro"] });
  writeFiles(dir, { "content/random": randomBytes(bytes) });
  const daemon = await startDaemon(host);
  await publish(hub, dir, "--wait");
  const peak = peakMb(daemon.pid);
  await daemon.stop();
  return peak;
}

/** Nothing here is timed, so two builds are measured at once. */
export const isUntimed = true;

export async function measure({ small }) {
  const mib = small ? 50 : 200;
  const hub = await startHubWithSecret();
  const host = await startNode(hub);
  // Leaves the cached bytecode behind, so that both daemons start alike.
  await peakOfDeploy(hub, host, 0, 1024);
  const smallMb = await peakOfDeploy(hub, host, 1, 1024);
  const largeMb = await peakOfDeploy(hub, host, 2, mib * MIB);
  return [
    figure("peak memory, bundle of 1 KiB", smallMb, "MB"),
    figure(`peak memory, bundle of ${mib} MiB`, largeMb, "MB"),
    atMost(40, "difference", largeMb - smallMb, "MB"),
  ];
}
