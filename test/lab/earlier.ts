import { copyFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { projectDir } from "./cli.ts";
import { tempDir } from "./files.ts";
import { must } from "./process.mjs";

/** The commit of 0.1.0. */
export const RELEASED = "e082de6938b175922a61c002933b27a6f0883fbe";

/** Builds an earlier commit from Git's history, and gives the path of its launcher. */
export async function buildCommit(commit: string): Promise<string> {
  const dir = tempDir();
  await must(["git", "archive", "--output", join(dir, "source.tar"), "--end-of-options", commit], { cwd: projectDir });
  await must(["tar", "-xf", "source.tar"], { cwd: dir });
  // With today's libraries and their lock file, its build installs nothing.
  symlinkSync(join(projectDir, "node_modules"), join(dir, "node_modules"));
  copyFileSync(join(projectDir, "package-lock.json"), join(dir, "package-lock.json"));
  await must([process.execPath, "packaging/build.mjs"], { cwd: dir });
  return join(dir, "dist/tugd.cjs");
}
