// Chooses the modes and owners that travel. What a umask or the user who checked out decides must not change the sha.
import { dirname, join, relative } from "node:path";
import type { FileInfo } from "../platform/disk.ts";
import { ENV_FILE } from "./env-template.ts";
import { isPlaceholder } from "./file-kinds.ts";
import { FILE_ENDING, inheritedMode, isPrivate, type ModeEntry, type Permissions, usualMode } from "./modes.ts";
import { isWithin } from "./paths.ts";
import type { Selection } from "./select-files.ts";
import type { StackProject } from "./stack-folder.ts";
import type { Entry } from "./types.ts";
import type { Use } from "./uses/uses.ts";

type Folder = StackProject & Selection;

interface Rules {
  /** Of the Compose file, which tells what is usual in this folder. */
  readonly usual: FileInfo;
  readonly keepsAll: boolean;
}

/** `keepsAll` is `keep_modes` of tugd.yaml. */
export async function modesOf(folder: Folder, keepsAll: boolean): Promise<ModeEntry[]> {
  const { disk } = folder.tree;
  const composeFile = await disk.realPath(join(folder.root, folder.composeFiles[0] ?? "")).catch(() => undefined);
  const usual = composeFile && (await disk.stat(composeFile));
  if (!usual) return [];
  const rules = { usual, keepsAll };
  const found = [...withTrees(folder, await ofPacked(folder, rules)), ...(await ofUnpacked(folder, rules))];
  return found.sort((a, b) => (a.path < b.path ? -1 : 1));
}

function travelling(info: FileInfo, uses: readonly Use[], { usual, keepsAll }: Rules): Permissions | undefined {
  const isFolder = info.kind === "folder";
  // tugd must be able to fill and remove a folder.
  const mode = isFolder ? (info.mode & 0o1777) | 0o700 : info.mode & 0o777;
  const owned = info.uid || info.gid ? { mode, owner: [info.uid, info.gid] as [number, number] } : { mode };
  const has = (...roles: Use["role"][]): boolean => uses.some(({ role }) => roles.includes(role));
  if (!has("read-only", "writable", "possible")) {
    // In an image tugd cannot give a file to the container's user, so it must have been made private on purpose.
    return has("copied") && isPrivate(mode) && !isPrivate(usual.mode) ? { mode } : undefined;
  }
  const isPlain = mode === usualMode({ kind: isFolder ? "folder" : "file", executable: (mode & 0o100) !== 0 });
  if (isPrivate(mode) || keepsAll) return isPlain && !("owner" in owned) ? undefined : owned;
  if (!has("writable")) return undefined;
  // A world-writable mode or another owner lets a container write after it has dropped from root to another user.
  if (mode & 0o002 && !(usual.mode & 0o002)) return { mode };
  const isGiven = ![0, usual.uid].includes(info.uid) || (mode & 0o020 && ![0, usual.gid].includes(info.gid));
  return isGiven ? owned : undefined;
}

async function ofPacked({ tree, bundleRoot, entries, uses }: Folder, rules: Rules): Promise<Map<string, Permissions>> {
  const byPath = new Map<string, Use[]>();
  for (const use of uses) byPath.set(use.path, [...(byPath.get(use.path) ?? []), use]);
  const within = new Map([[bundleRoot, byPath.get(bundleRoot) ?? []]]);
  const found = new Map<string, Permissions>();
  for (const { path, kind } of entries) {
    const place = join(bundleRoot, path);
    const all = [...(within.get(dirname(place)) ?? []), ...(byPath.get(place) ?? [])];
    if (kind === "folder") within.set(place, all);
    const own = all.filter(({ excludes }) => !excludes?.(place));
    const info = kind === "link" || own.length === 0 ? undefined : await tree.disk.stat(place);
    const permissions = info && travelling(info, own, rules);
    if (permissions) found.set(path, permissions);
  }
  return found;
}

/** One entry for a folder in which all is alike, as after a checkout under umask 077. */
function withTrees({ entries, root, bundleRoot }: Folder, found: ReadonlyMap<string, Permissions>): ModeEntry[] {
  const mixed = new Set<string>();
  const parents = new Set<string>();
  for (const entry of entries.toReversed().filter(({ kind }) => kind !== "link")) {
    const parent = dirname(entry.path);
    parents.add(parent);
    // The stack's own folder has the `.env`, which is rendered and may not be packed.
    const isAlike =
      follows(entry, found.get(entry.path), found.get(parent)) && !isWithin(root, join(bundleRoot, parent));
    if (!isAlike || mixed.has(entry.path)) mixed.add(parent);
  }
  const isTree = (path: string): boolean => parents.has(path) && !mixed.has(path);
  return [...found]
    .filter(([path]) => !isTree(dirname(path)))
    .map(([path, permissions]) => ({ ...entryOf(path, permissions), ...(isTree(path) && { tree: true }) }));
}

function follows(entry: Entry, own: Permissions | undefined, parent: Permissions | undefined): boolean {
  if (!own || !parent || String(own.owner) !== String(parent.owner)) return false;
  return (
    own.mode === inheritedMode(parent.mode, { kind: entry.kind, executable: entry.kind === "file" && entry.executable })
  );
}

/** What is mounted and stays behind, as `data` does: a node makes it, and must know as what. */
async function ofUnpacked(folder: Folder, rules: Rules): Promise<ModeEntry[]> {
  const { tree, root, bundleRoot, entries, uses, template } = folder;
  const packed = new Set(["", ...entries.map(({ path }) => path)]);
  const envFile = join(root, ENV_FILE);
  const found = new Map<string, ModeEntry>();
  for (const use of uses.filter(({ role }) => role === "read-only" || role === "writable")) {
    const path = relative(bundleRoot, use.path);
    const info = await tree.disk.stat(use.path).catch(() => undefined);
    const own = uses.filter((other) => other.path === use.path);
    const permissions = info && travelling(info, own, rules);
    // A `.env` that is a link is rendered in the link's place.
    if (use.links.includes(envFile) && template?.file === ENV_FILE && permissions) {
      found.set(envFile, entryOf(relative(bundleRoot, envFile), permissions));
    }
    if (use.target === undefined || packed.has(path) || [use.path, ...use.links].includes(envFile)) continue;
    if (info?.kind === "file") found.set(use.path, { ...entryOf(path, permissions ?? { mode: 0o644 }), file: true });
    if (info?.kind !== "folder") continue;
    // In a folder that was used, a container set the mode and owner. It will do so on the node too, so they are not
    // packed.
    const isUnused = await tree.disk.list(use.path).then(
      (names) => names.every(isPlaceholder),
      () => false,
    );
    const chosen = isUnused
      ? permissions
      : permissions && permissions.mode & 0o002
        ? { mode: permissions.mode }
        : undefined;
    if (chosen || FILE_ENDING.test(path)) found.set(use.path, entryOf(path, chosen ?? { mode: 0o755 }));
  }
  return [...found.values()];
}

function entryOf(path: string, { mode, owner }: Permissions): ModeEntry {
  return { path, mode: mode.toString(8).padStart(4, "0"), ...(owner && { owner }) };
}
