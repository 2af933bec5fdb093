// What packing needs of a Git repository, read without Git, since packing also runs where there is none.

import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import ignore from "ignore";
import { decodeText } from "../core/decode.ts";
import { errnoOf } from "../core/failure.ts";
import type { Disk } from "../platform/disk.ts";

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

/** A key such as `core.excludesfile` or `submodule.Theme.path`, and its value. */
export type Setting = readonly [key: string, value: string];

/** Git's own limit. */
const MAX_INCLUDE_DEPTH = 10;
const LINE =
  /^[ \t]*(?:\[([\w.-]+)(?:[ \t]+"((?:[^"\\\n]|\\.)*)")?\])?[ \t]*(?:([a-z][\w-]*)[ \t]*(?:=((?:"(?:[^"\\\n]|\\[\s\S])*"|\\[\s\S]|[^"\\\n#;])*))?)?.*$/gim;
const ESCAPES: Readonly<Record<string, string>> = { "\n": "", n: "\n", t: "\t", b: "\b" };

export function parseGitConfig(text: string): Setting[] {
  const settings: Setting[] = [];
  let section = "";
  for (const [, name, subsection, key, value = "true"] of text.matchAll(LINE)) {
    if (name) section = name.toLowerCase() + (subsection === undefined ? "" : `.${subsection.replace(/\\(.)/g, "$1")}`);
    const plain = value.trim().replace(/"|\\([\s\S])/g, (_, char = "") => ESCAPES[char] ?? char);
    if (key) settings.push([`${section}.${key.toLowerCase()}`, plain]);
  }
  return settings;
}

/** One of Git's own files. Like Git, it goes on without one that is absent or that this user may not read. */
export async function readGitFile(disk: Disk, path: string): Promise<string> {
  try {
    const real = await disk.realPath(path);
    return real && (await disk.stat(real))?.kind === "file" ? decodeText((await disk.read(real)) ?? "") : "";
  } catch (error) {
    if (errnoOf(error) === "EACCES") return "";
    throw error;
  }
}

function userGitFolder(): string {
  return join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git");
}

function withHome(path: string): string {
  return path.replace(/^~(?=\/)/, () => homedir());
}

/** The last value of each key, over the system's, the user's and the repository's files. */
async function readGitConfig(disk: Disk, gitDir: string, commonDir: string): Promise<Map<string, string>> {
  const { env } = process;
  const branch = /^ref: refs\/heads\/(.+)/.exec(await readGitFile(disk, join(gitDir, "HEAD")))?.[1];
  const config = new Map<string, string>();
  const load = async (file: string, depth: number): Promise<void> => {
    for (const [key, value] of parseGitConfig(await readGitFile(disk, file))) {
      config.set(key, value);
      const condition = /^includeif\.(.*)\.path$/.exec(key)?.[1];
      const included = condition ? holds(condition, { file, gitDir, branch }) : key === "include.path";
      if (included && depth < MAX_INCLUDE_DEPTH) await load(resolve(dirname(file), withHome(value)), depth + 1);
    }
  };
  const system = isTrue(env.GIT_CONFIG_NOSYSTEM) ? [] : [env.GIT_CONFIG_SYSTEM ?? "/etc/gitconfig"];
  const user = env.GIT_CONFIG_GLOBAL ?? [join(userGitFolder(), "config"), join(homedir(), ".gitconfig")];
  for (const file of [system, user, join(commonDir, "config"), join(gitDir, "config.worktree")].flat()) {
    await load(file, 0);
  }
  for (let at = 0; at < Number(env.GIT_CONFIG_COUNT) && env[`GIT_CONFIG_KEY_${at}`]; at++) {
    config.set(String(env[`GIT_CONFIG_KEY_${at}`]).toLowerCase(), env[`GIT_CONFIG_VALUE_${at}`] ?? "");
  }
  return config;
}

function isTrue(value: string | undefined): boolean {
  return /^(true|yes|on|1)$/i.test(value ?? "");
}

function holds(condition: string, at: { file: string; gitDir: string; branch: string | undefined }): boolean {
  const [, kind, written = ""] = /^(gitdir|gitdir\/i|onbranch):(.+)$/.exec(condition) ?? [];
  const matches = (pattern: string, path: string): boolean =>
    ignore({ ignorecase: kind === "gitdir/i", allowRelativePaths: true })
      .add(pattern.replace(/\/$/, "/**"))
      .ignores(path);
  if (kind === undefined) return false;
  if (kind === "onbranch") return at.branch !== undefined && matches(`/${written}`, at.branch);
  const pattern = withHome(written).replace(/^\.(?=\/)/, () => dirname(at.file));
  return matches(pattern.startsWith("/") ? pattern : `**/${pattern}`, at.gitDir.slice(1));
}

/** Times, device, inode, mode, owner and size. */
const STAT_BYTES = 40;
const HAS_MORE_FLAGS = 0x4000;

/**
 * The paths in Git's index, versions 2 to 4 (gitformat-index(5)). What a split or damaged index does not show counts as
 * untracked, which at worst asks for a line in .tugdignore.
 */
function* trackedPaths(index: Buffer, hashBytes: number): Generator<string> {
  if (index.length < 12 || index.toString("latin1", 0, 4) !== "DIRC") return;
  const sharesPrefixes = index.readUInt32BE(4) === 4;
  let name: Buffer = Buffer.alloc(0);
  let start = 12;
  for (let left = index.readUInt32BE(8); left > 0 && start + STAT_BYTES + hashBytes + 2 < index.length; left--) {
    let at = start + STAT_BYTES + hashBytes;
    at += index.readUInt16BE(at) & HAS_MORE_FLAGS ? 4 : 2;
    // Version 4 says how many bytes to drop from the previous name, seven bits at a time.
    let dropped = sharesPrefixes ? -1 : name.length;
    for (let more = sharesPrefixes; more; at++) {
      dropped = (dropped + 1) * 128 + ((index[at] ?? 0) & 0x7f);
      more = (index[at] ?? 0) >= 0x80;
    }
    const end = index.indexOf(0, at);
    if (end < 0 || dropped > name.length) return;
    name = Buffer.concat([name.subarray(0, name.length - dropped), index.subarray(at, end)]);
    if (name.length > 0) yield name.toString();
    start = sharesPrefixes ? end + 1 : start + Math.ceil((end + 1 - start) / 8) * 8;
  }
}
