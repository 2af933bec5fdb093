import { join, resolve } from "node:path";
import { Failure } from "../core/failure.ts";
import { type AgentConfig, agentConfigSchema } from "./config-schema.ts";
import type { Disk } from "./disk.ts";
import { homeFolder } from "./home.ts";
import { parseYamlFile } from "./yaml-file.ts";

export interface NodeFlags {
  readonly config?: string | undefined;
  readonly stateDir?: string | undefined;
}

export interface NodePaths {
  readonly configFile: string;
  readonly stateDir: string;
}

/** Flags, then the environment, then the system's folders for root and the XDG folders for other users. */
export function nodePaths(flags: NodeFlags, env: NodeJS.ProcessEnv = process.env): NodePaths {
  // An unset shell variable must lead neither to the working folder nor to the machine's own node.
  if (flags.config === "" || flags.stateDir === "") {
    throw new Failure("USAGE", `${flags.config === "" ? "--config" : "--state-dir"} is empty.`, {
      remedy: "Give a path, or leave the flag out.",
    });
  }
  const root = process.getuid?.() === 0;
  const configHome = (): string => (root ? "/etc" : env.XDG_CONFIG_HOME || inHome(".config"));
  const stateHome = (): string => (root ? "/var/lib" : env.XDG_STATE_HOME || inHome(".local/state"));
  return {
    configFile: resolve(flags.config ?? (env.TUGD_CONFIG || join(configHome(), "tugd/agent.yaml"))),
    stateDir: resolve(flags.stateDir ?? (env.TUGD_STATE_DIR || join(stateHome(), "tugd"))),
  };
}

function inHome(path: string): string {
  const home = homeFolder();
  if (home) return join(home, path);
  throw new Failure("CONFIG_INVALID", "This user has no home folder for tugd's config and state.", {
    remedy: "Give --config and --state-dir, or set HOME.",
  });
}

export function parseConfig(content: Uint8Array | string, name: string): AgentConfig {
  const config = parseYamlFile(content, { name, code: "CONFIG_INVALID", schema: agentConfigSchema });
  const missing = (["node_id", "env_id"] as const).find((key) => config[key] === undefined);
  if ((config.hub && missing) || (config.placement && missing === "node_id")) {
    throw new Failure("CONFIG_INVALID", `${name}: \`${missing}\` is missing, and a hub or placement needs it.`, {
      remedy: "Add it, or run `tugd enroll` to write the config.",
    });
  }
  // An absent key allows everything. A key whose last entry was deleted must allow nothing, so it becomes an empty
  // list.
  for (const key of ["trusted_keys", "privileged_stacks"] as const) if (key in config) config[key] ??= [];
  return config;
}

/** `undefined` when there is no config file: such a host runs only the stacks applied on it. */
export async function loadConfig(disk: Disk, path: string): Promise<AgentConfig | undefined> {
  const content = await disk.read(path);
  return content && parseConfig(content, path);
}

/** What holds with no config. Such a host is not production: nobody has said that it is part of anything. */
export function defaultConfig(): AgentConfig {
  return agentConfigSchema.parse({ production: false });
}
