import { join } from "node:path";
import type { Command } from "commander";
import { packFolder } from "../../bundle/pack.ts";
import { type Failure, isFailure } from "../../core/failure.ts";
import { EXIT } from "../../core/failures/policy.ts";
import { checkBundle, isRefusal } from "../../node/stack/prepare/refusals/check-bundle.ts";
import { describeWay, type Foreseen } from "../../node/stack/swap/ways.ts";
import { composeProgram } from "../../platform/compose/program.ts";
import { defaultConfig, loadConfig, nodePaths } from "../../platform/config.ts";
import type { AgentConfig } from "../../platform/config-schema.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { withWorkDir } from "../../platform/work-dir.ts";
import { commandLog, print, runnable } from "../command.ts";
import { usage } from "../usage.ts";
import { type PackFlags, packOptions, withPackFlags } from "./pack.ts";

interface Flags extends PackFlags {
  readonly config?: string;
}

type OnWay = (service: string, way: Foreseen) => void;

export function define(command: Command): void {
  runnable(withPackFlags(command, "."), "tugd check", "tugd check ./shop --config /etc/tugd/agent.yaml")
    .option("--config <file>", "also apply this node's config: its environment, host paths and trusted keys")
    .action(async (dir: string, flags: Flags) => {
      const ways: string[] = [];
      const onWay: OnWay = (service, way) => void ways.push(`When it changes, ${describeWay(service, way)}`);
      const refusals = await withWorkDir("check", (workDir) => check(dir, flags, workDir, onWay));
      const ok = refusals.length === 0;
      const value = { ok, refusals: refusals.map(({ code, detail }) => ({ code, detail })) };
      const passed = [...ways, `${dir === "." ? "This folder" : dir} passes the checks.`];
      print(flags, value, (ok ? passed : refusals).join("\n"));
      if (!ok) process.exitCode = EXIT.failed;
    });
}

async function check(dir: string, flags: Flags, workDir: string, onWay: OnWay): Promise<Failure[]> {
  const config = await configOf(flags);
  const file = join(workDir, "bundle.tgz");
  try {
    const { sha, warnings } = await packFolder(dir, { ...packOptions(flags), outFile: file });
    const { warn } = commandLog();
    for (const warning of warnings) warn(warning);
    const compose = composeProgram(config.compose_command);
    return await checkBundle({ disk, compose }, { file, sha, config, workDir, warn, onWay });
  } catch (error) {
    if (isRefusal(error) || isFailure(error, "FILE_NOT_PACKED")) return [error];
    throw error;
  }
}

/** Without --config the result is the same on every machine: the local config is used only to find Compose. */
async function configOf({ config: path }: Flags): Promise<AgentConfig> {
  if (path === undefined) {
    const local = await loadConfig(disk, nodePaths({}).configFile).catch(() => undefined);
    return { ...defaultConfig(), compose_command: local?.compose_command };
  }
  const config = await loadConfig(disk, path);
  if (config) return config;
  throw usage(`${path} does not exist.`, "Give a copy of a node's agent.yaml.");
}
