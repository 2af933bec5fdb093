import { availableParallelism, freemem, loadavg, totalmem } from "node:os";
import type { Command } from "commander";
import { VERSION } from "../../core/version.ts";
import type { Host } from "../../node/gates/placement/enforcer.ts";
import { type Admission, admitAll } from "../../node/stack/gates.ts";
import type { Node } from "../../node/stack/node.ts";
import { JUDGE_LINK, type Program } from "../../node/upgrade/program.ts";
import { systemClock } from "../../platform/clock.ts";
import { composeProgram } from "../../platform/compose/program.ts";
import { defaultConfig, loadConfig, type NodeFlags, type NodePaths, nodePaths } from "../../platform/config.ts";
import { type Disk, systemDisk } from "../../platform/disk.ts";
import { dockerEngine } from "../../platform/engine/docker.ts";
import type { Engine } from "../../platform/engine/engine.ts";
import { installationAt } from "../../platform/installation.ts";
import { kernelLocks } from "../../platform/locks.ts";
import type { Log } from "../../platform/log.ts";
import { readBootId } from "../../platform/processes.ts";
import type { Usage } from "../../protocol/checkin.ts";
import { redactor } from "../command.ts";
import { markUntypicalRun } from "../typical-run.ts";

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
  const { disk, program } = await thisProgram(paths.stateDir);
  const host: Host = {
    config,
    ...paths,
    bootId: readBootId(),
    engine,
    compose: composeProgram(config.compose_command),
    restic: async () => (await import("../../platform/restic/restic.ts")).resticProgram(),
    disk,
    program,
    locks: kernelLocks,
    clock: systemClock,
    random: Math.random,
    load: systemLoad,
    log,
    redactor,
  };
  return { node: { ...host, admission: await admissionFor(host) }, paths, hasConfig: loaded !== undefined };
}

/** With the disk that it may write to: any command of a version on trial must leave the state readable for the old. */
async function thisProgram(stateDir: string): Promise<{ disk: Disk; program: Program }> {
  const { root, origin, manifest } = installationAt();
  const program: Program = {
    ...{ root, origin, build: manifest?.build, version: VERSION, arch: process.arch, pid: process.pid },
    units: async () => (await import("../../platform/units.ts")).systemUnits,
  };
  const disk = systemDisk;
  if (origin !== "kit" || !(await disk.stat(JUDGE_LINK))) return { disk, program };
  markUntypicalRun();
  return (await import("../../node/upgrade/on-trial.ts")).underTrial({ disk, stateDir }, program);
}

function systemLoad(): Usage {
  const memory_bytes = totalmem();
  return {
    cpus: availableParallelism(),
    load: Math.round((loadavg()[1] ?? 0) * 10) / 10,
    memory_bytes,
    memory_percent: Math.round(100 * (1 - freemem() / memory_bytes)),
  };
}

async function admissionFor(host: Host): Promise<Admission> {
  if (!host.config.placement) return admitAll;
  const [{ admissionOf }, { undiciHttp }] = await Promise.all([
    import("../../node/gates/placement/admission.ts"),
    import("../../platform/http/undici.ts"),
  ]);
  return admissionOf(host, undiciHttp());
}
