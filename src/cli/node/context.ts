import type { Command } from "commander";
import { composeProgram } from "../../clients/compose-program.ts";
import { dockerEngine } from "../../clients/docker-engine.ts";
import { admitAll } from "../../release/gates.ts";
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
export async function openNode(flags: NodeFlags, log: Log): Promise<OpenNode> {
  const paths = nodePaths(flags);
  const loaded = await loadConfig(systemDisk, paths.configFile);
  const config = loaded ?? defaultConfig();
  const node: Node = {
    config,
    stateDir: paths.stateDir,
    bootId: readBootId(),
    engine: dockerEngine(),
    compose: composeProgram(config.compose_command),
    disk: systemDisk,
    locks: kernelLocks,
    clock: systemClock,
    random: Math.random,
    log,
    redactor,
    admission: admitAll,
  };
  return { node, paths, hasConfig: loaded !== undefined };
}
