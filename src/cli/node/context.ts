import type { Command } from "commander";
import type { Host } from "../../agent/placement/enforcer.ts";
import { composeProgram } from "../../clients/compose-program.ts";
import { dockerEngine } from "../../clients/docker-engine.ts";
import type { Engine } from "../../clients/engine.ts";
import { type Admission, admitAll } from "../../release/gates.ts";
import type { Node } from "../../release/node.ts";
import { systemClock } from "../../system/clock.ts";
import { defaultConfig, loadConfig, type NodeFlags, type NodePaths, nodePaths } from "../../system/config.ts";
import { systemDisk } from "../../system/disk.ts";
import { kernelLocks } from "../../system/locks.ts";
import type { Log } from "../../system/log.ts";
import { readBootId } from "../../system/processes.ts";
import { redactor } from "../command.ts";

export function nodeOptions(command: Command): Command {
  return command
    .option("--config <file>", "the node's config (TUGD_CONFIG; default /etc/tugd/agent.yaml)")
    .option("--state-dir <dir>", "the node's state folder (TUGD_STATE_DIR; default /var/lib/tugd)");
}

export interface OpenNode {
  readonly node: Node;
  readonly paths: NodePaths;
  readonly hasConfig: boolean;
}

/** This host, with the real engine, Compose, disk and clock. */
export async function openNode(flags: NodeFlags, log: Log, engine: Engine = dockerEngine()): Promise<OpenNode> {
  const paths = nodePaths(flags);
  const loaded = await loadConfig(systemDisk, paths.configFile);
  if (!loaded && flags.config) log.warn(`There is no ${paths.configFile}, so this runs with no config.`);
  const config = loaded ?? defaultConfig();
  const host: Host = {
    config,
    stateDir: paths.stateDir,
    bootId: readBootId(),
    engine,
    compose: composeProgram(config.compose_command),
    disk: systemDisk,
    locks: kernelLocks,
    clock: systemClock,
    random: Math.random,
    log,
    redactor,
  };
  return { node: { ...host, admission: await admissionFor(host) }, paths, hasConfig: loaded !== undefined };
}

async function admissionFor(host: Host): Promise<Admission> {
  if (!host.config.placement) return admitAll;
  const [{ admissionOf }, { undiciHttp }] = await Promise.all([
    import("../../agent/placement/admission.ts"),
    import("../../clients/http-undici.ts"),
  ]);
  return admissionOf(host, undiciHttp());
}
