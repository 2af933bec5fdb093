import { copyFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { tugdPath } from "./cli.ts";
import { run } from "./process.mjs";
import { trackedDir } from "./track.mjs";

/** A command's cache holds what its first run compiled. For these, that may be a small part of what later runs need. */
const VARIED = ["tick", "apply", "adopt", "handoff"];

async function fillCache(dir: string) {
  const argv = [process.execPath, "--require", join(import.meta.dirname, "compile-all.cjs"), tugdPath, "help"];
  await run(argv, { env: { CACHE_DIRECTORY: dir } });
  const whole = join(dir, "help.v8");
  // The quick tests need no build.
  if (existsSync(whole)) for (const command of VARIED) copyFileSync(whole, join(dir, `${command}.v8`));
}

/** One code cache for the run, so that tugd starts as fast as on a real host though each test has a new home. */
export default async function setup() {
  const { dir, remove } = trackedDir();
  process.env.TUGD_LAB_CODE_CACHE = dir;
  await fillCache(dir);
  return remove;
}
