import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { linkCompose, standalonePath } from "./compose.mjs";
import { tempDir } from "./files.ts";
import { start } from "./process.mjs";

export type Env = Record<string, string | undefined>;
export type RunOptions = { env?: Env; input?: string | Uint8Array; cwd?: string; timeoutMs?: number };

export const projectDir = fileURLToPath(new URL("../..", import.meta.url));
/** The benchmarks name another build here, to measure an earlier commit. */
export const tugdPath = process.env.TUGD_LAB_LAUNCHER ?? join(projectDir, "dist/tugd.cjs");
export const tugdArgv = (args: string[]) => [process.execPath, tugdPath, ...args];

/** An environment that leads tugd to nothing of the machine's own: no config, state, engine, proxy or token. */
export function isolatedEnv(dir: string) {
  return {
    PATH: process.env.PATH,
    HOME: dir,
    CACHE_DIRECTORY: process.env.TUGD_LAB_CODE_CACHE,
    DOCKER_HOST: `unix://${join(dir, "docker.sock")}`,
    TUGD_CONFIG: join(dir, "agent.yaml"),
    TUGD_STATE_DIR: join(dir, "state"),
  };
}

/** For tests without an engine: an isolated environment in which the chosen Compose is found. */
export function composeEnv(version = "newest") {
  const dir = tempDir();
  return { ...isolatedEnv(dir), ...linkCompose(dir, version) };
}

/** The same, with `docker-compose` and no `docker`. */
export function standaloneEnv(version: string) {
  const dir = tempDir();
  return { ...isolatedEnv(dir), PATH: standalonePath(dir, version) };
}

export const isolated = (options: RunOptions) => ({ ...options, env: { ...isolatedEnv(tempDir()), ...options.env } });

/** Starts the built CLI with no engine, in a process of its own. */
export const spawnTugd = (args: string[], options: RunOptions = {}) => start(tugdArgv(args), isolated(options));
