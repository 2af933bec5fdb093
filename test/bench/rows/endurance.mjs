// One daemon through 500 deploys. Each reads a secret, replaces a container and is reported healthy.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { packFolder } from "../../../src/bundle/pack.ts";
import { until } from "../../lab/process.mjs";
import { atMost, figure } from "../figures.mjs";
import { descriptors, pssMb } from "../processes.mjs";
import { stackDir, stackNames, startDaemon, startHubWithSecret, startNode } from "../scene.mjs";

const STACKS = stackNames(5);
const REST_MS = 10_000;
/** The hub keeps an idle connection for 72 s. Until then the daemon's pool holds as many as it last needed at once. */
const DRAIN_MS = 70_000;
/** This row may run beside other work, and a slow deploy spoils none of its figures. */
const DEPLOY_TIMEOUT_MS = 900_000;

/** Publishes by the hub's routes, which spares each deploy the start of a command. */
async function deploy(hub, stack, version) {
  const call = async (method, route, body) => {
    const headers = { authorization: `Bearer ${hub.token}` };
    const reply = await fetch(`${hub.url}/v1/envs/default/stacks/${stack}/${route}`, { method, headers, body });
    if (!reply.ok) throw new Error(`${route} gave ${reply.status}: ${await reply.text()}`);
    return reply.text();
  };
  const dir = stackDir(stack, version);
  const { sha, file } = await packFolder(dir, { outFile: join(dir, "bundle.tgz") });
  await call("PUT", `bundles/${sha}`, readFileSync(file));
  await call("POST", "publish", JSON.stringify({ sha }));
  const isHealthy = ({ state, running_sha }) => state === "healthy" && running_sha === sha;
  await until(async () => JSON.parse(await call("GET", "nodes")).nodes.some(isHealthy), {
    what: `${stack} ${version}`,
    timeoutMs: DEPLOY_TIMEOUT_MS,
  });
}

async function deployUpTo(scene, total) {
  for (; scene.done < total; scene.done += STACKS.length) {
    await Promise.all(STACKS.map((stack) => deploy(scene.hub, stack, scene.done)));
  }
  await sleep(REST_MS);
  const rested = { mb: pssMb(scene.pid), open: descriptors(scene.pid) };
  await sleep(DRAIN_MS);
  return { ...rested, drained: descriptors(scene.pid) };
}

const descriptorsOf = (deploys, { open, drained }) => [
  figure(`descriptors 10 s after ${deploys} deploys, ${open.tcp} to the hub`, open.all),
  figure(`descriptors 80 s after ${deploys} deploys, ${drained.tcp} to the hub`, drained.all),
];

/** Nothing here is timed, so two builds are measured at once. */
export const isUntimed = true;

export async function measure({ small }) {
  const [first, last] = small ? [5, 15] : [50, 500];
  const hub = await startHubWithSecret();
  const { pid } = await startDaemon(await startNode(hub));
  const scene = { hub, pid, done: 0 };
  const early = await deployUpTo(scene, first);
  const late = await deployUpTo(scene, last);
  return [
    figure(`PSS after ${first} deploys`, early.mb, "MB"),
    figure(`PSS after ${last} deploys`, late.mb, "MB"),
    atMost(10, "growth", (late.mb / early.mb - 1) * 100, "%"),
    ...descriptorsOf(first, early),
    ...descriptorsOf(last, late),
    atMost(0, "descriptors gained after 80 s of rest", late.drained.all - early.drained.all),
  ];
}
