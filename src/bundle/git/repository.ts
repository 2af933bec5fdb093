import { dirname, join, resolve } from "node:path";
import { errnoOf } from "../../core/failure.ts";
import type { Disk } from "../../platform/disk.ts";
import { isTrue, parseGitConfig, readGitConfig, readGitFile, userGitFolder, withHome } from "./config.ts";
import { trackedPaths } from "./tracked.ts";

/** What a work tree's repository adds to its .gitignore files. */
export interface Repository {
  /** The global ignore file's lines, then those of `info/exclude`. */
  readonly patterns: readonly string[];
  readonly ignoresCase: boolean;
  /** Git ignores nothing that it tracks. With their folders, relative to the work tree. */
  readonly tracked: ReadonlySet<string>;
}

/** The top of the Git work tree that holds a folder. */
export async function workTreeOf(disk: Disk, folder: string): Promise<string | undefined> {
  if (await disk.stat(join(folder, ".git"))) return folder;
  return folder === dirname(folder) ? undefined : workTreeOf(disk, dirname(folder));
}

/** In a linked work tree or a submodule, `.git` is a file that says where the repository is. */
export async function openRepository(disk: Disk, top: string): Promise<Repository> {
  const pointer = /^gitdir: (.+)/.exec(await readGitFile(disk, join(top, ".git")))?.[1];
  const gitDir = resolve(top, pointer ?? ".git");
  const commonDir = resolve(gitDir, (await readGitFile(disk, join(gitDir, "commondir"))).trim());
  const config = await readGitConfig(disk, gitDir, commonDir);
  const global = resolve(top, withHome(config.get("core.excludesfile") ?? join(userGitFolder(), "ignore")));
  const texts = [await readGitFile(disk, global), await readGitFile(disk, join(commonDir, "info/exclude"))];
  const index = await disk.read(join(gitDir, "index")).catch((error: unknown) => {
    if (errnoOf(error) !== "EACCES") throw error;
  });
  const tracked = new Set<string>();
  for (const file of index ? trackedPaths(index, config.get("extensions.objectformat") === "sha256" ? 32 : 20) : []) {
    for (let path = file; path !== "." && !tracked.has(path); path = dirname(path)) tracked.add(path);
  }
  return {
    patterns: texts.flatMap((text) => text.split("\n")),
    ignoresCase: isTrue(config.get("core.ignorecase")),
    tracked,
  };
}

/** The folders that a `.gitmodules` in this one names. */
export async function submodulesIn(disk: Disk, folder: string): Promise<string[]> {
  return parseGitConfig(await readGitFile(disk, join(folder, ".gitmodules")))
    .filter(([key]) => /^submodule\..*\.path$/.test(key))
    .map(([, path]) => resolve(folder, path));
}
