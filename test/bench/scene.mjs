// A hub and its nodes, and the small stack that the rows deploy.
import { tugdPath } from "../lab/cli.ts";
import { image } from "../lab/engine.mjs";
import { tempDir } from "../lab/files.ts";
import { startHost } from "../lab/host.ts";
import { startHub } from "../lab/hub.ts";
import { nodeLibraries } from "../lab/node-libraries.mjs";
import { start, untilReady } from "../lab/process.mjs";
import { privateCopy } from "./processes.mjs";

export const SECRET = "a-secret-for-the-bench";

export async function startHubWithSecret() {
  const hub = await startHub();
  await hub.ok(["secret", "set", "db", "--env", "default"], { input: SECRET });
  return hub;
}

export async function startNode(hub, nodeId = "node") {
  const host = await startHost({ engine: "machine", buildx: false });
  await hub.enrol(host, nodeId);
  return host;
}

export function startDaemon(host) {
  const daemon = start([privateCopy(process.execPath, nodeLibraries()), tugdPath, "agent"], { env: host.env });
  return untilReady(daemon, "The daemon", () => daemon.output.includes("started."));
}

/** One container with one secret. Each `version` replaces the container; `service` adds to its definition. */
export function stackFiles(stack, version, service = {}) {
  const environment = { PASSWORD: "$PASSWORD", VERSION: String(version) };
  const web = { image, init: true, command: ["sleep", "86400"], network_mode: "none", environment, ...service };
  return {
    "compose.yaml": JSON.stringify({ name: stack, services: { web } }),
    "tugd.yaml": "settle_s: 0\nsecrets:\n  PASSWORD: {path: db}\n",
  };
}

export const stackDir = (stack, version, service) => tempDir(stackFiles(stack, version, service));

export const publish = (hub, dir, ...flags) => hub.ok(["publish", dir, "--env", "default", ...flags]);

export const stackNames = (count) => Array.from({ length: count }, (_, index) => `stack-${index}`);
