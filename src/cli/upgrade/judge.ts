import type { Command } from "commander";
import { judge } from "../../node/upgrade/judge.ts";
import { isHubAway } from "../../node/upgrade/probe.ts";
import { systemClock as clock } from "../../platform/clock.ts";
import { defaultConfig, loadConfig, type NodeFlags, nodePaths } from "../../platform/config.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { dockerEngine } from "../../platform/engine/docker.ts";
import { undiciHttp } from "../../platform/http/undici.ts";
import { kernelLocks as locks } from "../../platform/locks.ts";
import { readBootId } from "../../platform/processes.ts";
import { systemUnits as units } from "../../platform/units.ts";
import { closeIfStillAlive, commandLog, type JsonFlag, print, runnable } from "../command.ts";
import { nodeOptions } from "../node/context.ts";

export function define(command: Command): void {
  runnable(nodeOptions(command), "journalctl -u tugd-upgrade   # that unit runs it, and you need not").action(run);
}

async function run(flags: NodeFlags & JsonFlag): Promise<void> {
  const { configFile, stateDir } = nodePaths(flags);
  // Going back must work with a broken config too.
  const config = (await loadConfig(disk, configFile).catch(() => undefined)) ?? defaultConfig();
  const host = { config, stateDir, disk, clock, locks, units, bootId: readBootId(), log: commandLog("service") };
  const http = undiciHttp();
  try {
    const outcome = await judge({ ...host, engine: dockerEngine(), isHubAway: () => isHubAway(host, http) });
    print(flags, { ok: true, outcome: outcome ?? null }, outcome ? "" : "No trial is waiting for a judge.");
  } finally {
    closeIfStillAlive(http);
  }
}
