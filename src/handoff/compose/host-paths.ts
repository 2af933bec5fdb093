import { basename, isAbsolute, join, relative } from "node:path";
import { isWithin } from "../../bundle/paths.ts";
import { hashJson } from "../../core/canonical-json.ts";
import { WORKING_DIR_LABEL } from "../../node/stack/prepare/refusals/ownership.ts";
import type { ComposeModel } from "../../node/stack/prepare/render/compose-model.ts";
import type { LockedStack } from "../../node/stack/stack.ts";
import type { Disk, FileInfo } from "../../platform/disk.ts";
import type { Found } from "./find.ts";

/** A path of the host that a container mounts. */
export interface HostPath {
  readonly service: string;
  readonly source: string;
  readonly writable: boolean;
  /** Its path from the project's folder, when it lies within. */
  readonly inProject: string | undefined;
}

/** `ownFolder` is tugd's folder for the stack: what a stack that was handed back mounts from there stays tugd's. */
export function hostPathsOf(containers: readonly Found[], model: ComposeModel, ownFolder: string): HostPath[] {
  const boundFolder = (volume: string): string | undefined => {
    const options = Object.values(model.volumes ?? {}).find(({ name }) => name === volume)?.driver_opts;
    return /\br?bind\b/.test(options?.o ?? "") ? options?.device : undefined;
  };
  return containers.flatMap(({ service, mounts, labels }) =>
    mounts.flatMap(({ type, source: mounted, writable }) => {
      const source = type === "bind" ? mounted : boundFolder(mounted);
      const folder = labels[WORKING_DIR_LABEL];
      if (!source || !isAbsolute(source)) return [];
      const within = folder && folder !== "/" && folder !== ownFolder && isWithin(source, folder);
      if (!within && isWithin(source, ownFolder)) return [];
      return [{ service, source, writable, inProject: within ? relative(folder, source) : undefined }];
    }),
  );
}

/** By path in the project: where it is on the host, for the paths that containers write or those that they only read. */
export function projectPaths(paths: readonly HostPath[], writable: boolean): Record<string, string> {
  // A read-only mount of the whole project folder is left out, or every later data folder would be placed inside it.
  const chosen = paths.filter((path) => path.writable === writable && (writable || path.inProject !== ""));
  return Object.fromEntries(
    chosen.flatMap(({ inProject, source }) => (inProject === undefined ? [] : [[inProject, source]])),
  );
}

/** More than this is data that containers read, such as a media library, and not configuration. */
const SNAPSHOT_LIMITS = { bytes: 64 * 1024 * 1024, entries: 5000 };
type Limits = typeof SNAPSHOT_LIMITS;

interface Entry extends FileInfo {
  readonly path: string;
}

/**
 * Copies the project's files that containers only read, and gives each copy by its original. The next deploy is often
 * made by editing those very files, and a rollback must not meet the edit that it is undoing.
 */
export async function snapshotInputs(
  stack: LockedStack,
  sha: string,
  hostPaths: readonly HostPath[],
): Promise<Map<string, string>> {
  const { node, paths, log } = stack;
  const written = hostPaths.filter(({ writable }) => writable).map(({ source }) => source);
  const inputs = hostPaths.filter(({ inProject }) => inProject !== undefined).map(({ source }) => source);
  const copies = new Map<string, string>();
  for (const source of new Set(inputs)) {
    if (written.some((other) => isWithin(other, source) || isWithin(source, other))) continue;
    const folder = hashJson([sha, source]).slice(0, 32);
    const staged = join(paths.staging, folder);
    await node.disk.makeFolder(staged);
    if (await copyTree(node.disk, source, join(staged, basename(source)), SNAPSHOT_LIMITS)) {
      await node.disk.makeFolder(paths.files);
      await node.disk.rename(staged, join(paths.files, folder));
      copies.set(source, join(paths.files, folder, basename(source)));
    } else log.warn(`${source} is missing, too large or not plain files, so a rollback uses it as it is by then.`);
  }
  return copies;
}

/** With modes and owners. False, with nothing copied, when it is missing or `listTree` will not have it. */
export async function copyTree(disk: Disk, source: string, copy: string, limits?: Limits): Promise<boolean> {
  const root = await disk.realPath(source);
  const entries = root && (await listTree(disk, root, limits));
  if (!entries) return false;
  for (const { path, kind, mode, uid, gid } of entries) {
    const [from, to] = [join(root, path), join(copy, path)];
    if (kind === "folder") await disk.makeFolder(to, mode | 0o700);
    else if (kind === "link") await disk.symlink((await disk.readLink(from)) ?? "", to);
    else await disk.write(to, disk.stream(from), mode & 0o777);
    // Only root can give a file away; for another user the copies are its own, as most originals were.
    await disk.chown(to, uid, gid).catch(() => undefined);
  }
  return true;
}

/** Parents first. `undefined` when the tree is past the limits or holds a socket or a device. */
async function listTree(disk: Disk, root: string, limits?: Limits): Promise<Entry[] | undefined> {
  const entries: Entry[] = [];
  const queue = [""];
  let bytes = 0;
  for (const path of queue) {
    const info = await disk.stat(join(root, path));
    if (!info) continue;
    bytes += info.size;
    if (info.kind === "folder") for (const name of await disk.list(join(root, path))) queue.push(join(path, name));
    if (info.kind === "other" || (limits && (bytes > limits.bytes || queue.length > limits.entries))) return undefined;
    entries.push({ ...info, path });
  }
  return entries;
}
