import { copyFileSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { isolatedEnv, tugdPath } from "./cli.ts";
import { must } from "./process.mjs";
import { trackedDir } from "./track.mjs";

/**
 * A command's cache holds what its first run compiled. For these, that may be a small part of what later runs need.
 * Each list is of one bundle, and is named for a command of it that needs no engine.
 */
const VARIED = { tick: ["agent"], status: ["apply", "adopt", "handoff", "publish"] };

async function fillCache(dir: string, command: string, others: string[]) {
  const argv = [process.execPath, "--require", join(import.meta.dirname, "compile-all.cjs"), tugdPath, command];
  await must(argv, { env: isolatedEnv(dir) });
  for (const other of others) copyFileSync(join(dir, `${command}.v8`), join(dir, `${other}.v8`));
}

/** A folder that the run shares. With its code cache tugd starts as fast as on a real host, though each test has a new home. */
export default async function setup({ config }: TestProject) {
  const { dir, remove } = trackedDir();
  process.env.TUGD_LAB_CODE_CACHE = dir;
  process.env.TUGD_LAB_RUN_DIR = dir;
  // Most tests outside test/e2e run without a build, and the quick ones hardly start it.
  if (existsSync(tugdPath) && !config.env?.TUGD_QUICK) {
    await Promise.all(Object.entries(VARIED).map(([command, others]) => fillCache(dir, command, others)));
    // Its own runs are short, and quicker with a small one.
    rmSync(join(dir, "status.v8"));
  }
  return remove;
}
