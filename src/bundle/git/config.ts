// Git's configuration, read without Git: packing also runs where there is none.
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import ignore from "ignore";
import { decodeText } from "../../core/decode.ts";
import { errnoOf } from "../../core/failure.ts";
import type { Disk } from "../../platform/disk.ts";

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

export function userGitFolder(): string {
  return join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git");
}

export function withHome(path: string): string {
  return path.replace(/^~(?=\/)/, () => homedir());
}

/** The last value of each key, over the system's, the user's and the repository's files. */
export async function readGitConfig(disk: Disk, gitDir: string, commonDir: string): Promise<Map<string, string>> {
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

export function isTrue(value: string | undefined): boolean {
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
