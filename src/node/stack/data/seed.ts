import { dirname, join } from "node:path";
import { isWithin } from "../../../bundle/paths.ts";
import { writtenPath } from "../../../bundle/stack-paths.ts";
import { Failure } from "../../../core/failure.ts";
import { DataOwners } from "../prepare/owners/data-owners.ts";
import { seedSource } from "../prepare/stage/places.ts";
import type { LockedStack } from "../stack.ts";
import { releasePaths } from "../state/paths.ts";
import { type Release, readReleaseFile, releaseDir, SEEDS, type Seeds } from "../state/release-record.ts";
import { adoptedRoot, sparingLiveData } from "./adopted.ts";
import { editsToKeep } from "./edits.ts";
import {
  companionsOf,
  dataPath,
  hasWrittenLog,
  isPartOfLiveDatabase,
  readSeeded,
  type Seeded,
  versionAt,
  versionOf,
  writeSeeded,
} from "./seeded.ts";

type Root = Seeds["roots"][number];
type SeedFile = Seeds["files"][number];

/**
 * Brings the bundle's files beneath writable mounts up to this release. Only files that the bundle changed are
 * touched, and nothing that a container wrote is lost. Safe to repeat after a crash.
 */
export async function seedData(stack: LockedStack, release: Release): Promise<void> {
  const { disk } = stack.node;
  const seeds = await readReleaseFile(disk, releasePaths(releaseDir(stack.paths, release.id)).seeds, SEEDS);
  const { roots, files } = seeds;
  const seeded = await readSeeded(stack);
  const rootOf = (path: string): Root | undefined => roots.find((root) => isWithin(path, root.path));
  const wanted = new Map(files.map((file) => [file.path, versionOf(file)]));
  // In an adopted folder, or under `data`, a file that the bundle no longer has may be data that was once packed by mistake.
  const mayBeData = (path: string): boolean =>
    adoptedRoot(stack, path) !== undefined || release.manifest.data.some((key) => isWithin(path, key));
  const stale = [...seeded].filter(([path]) => !wanted.has(path) && rootOf(path) && !mayBeData(path));
  const differing = files.filter((file) => seeded.get(file.path) !== versionOf(file));
  const { toPut, found } = await sparingLiveData(stack, release, differing, seeded);
  const kept = await editsToKeep(stack, release, toPut, seeded);
  const changed = toPut.filter((file) => !kept.includes(file));
  found.push(...kept.map((file): [string, string] => [file.path, versionOf(file)]));
  const data_roots = [...new Set([...stack.journal.data_roots, ...roots.map(({ path }) => path)])];
  if (data_roots.length > stack.journal.data_roots.length) await stack.record({ data_roots });
  const seeder = new Seeder(stack, release, seeds, new Map(seeded));

  try {
    for (const [path, version] of stale.reverse()) {
      await seeder.withdraw(path, version);
      seeded.delete(path);
    }
    for (const file of changed) {
      await seeder.put(file, seeded.get(file.path));
      seeded.set(file.path, versionOf(file));
    }
    for (const [path, version] of found) seeded.set(path, version);
  } finally {
    // Also after a failure, so that the release which is restored knows what to put back.
    if (stale.length + changed.length + found.length > 0) await writeSeeded(stack, seeded);
  }
  for (const root of roots) {
    const file = files.find(({ path }) => path === root.path);
    // The engine would make a folder in place of a mounted file that has gone.
    if (!root.folder && file && !(await disk.stat(dataPath(stack, root.path)))) await seeder.put(file, undefined);
    await seeder.prepareMount(root, file !== undefined);
  }
  await seeder.settleOwners();
}

class Seeder {
  readonly #stack: LockedStack;
  readonly #release: Release;
  readonly #owners: DataOwners;
  readonly #keptIn: string;
  /** As it was before this seeding. */
  readonly #seeded: Seeded;

  constructor(stack: LockedStack, release: Release, seeds: Seeds, seeded: Seeded) {
    this.#seeded = seeded;
    this.#stack = stack;
    this.#release = release;
    this.#owners = new DataOwners(stack, seeds);
    this.#keptIn = join(stack.paths.kept, new Date(stack.node.clock.now()).toISOString().replace(/[:.]/g, "-"));
  }

  async put(file: SeedFile, lastPut: string | undefined): Promise<void> {
    const { disk } = this.#stack.node;
    await this.#makeFolders(file.kind === "folder" ? file.path : parentOf(file.path));
    if (file.kind === "folder") return;
    const place = dataPath(this.#stack, file.path);
    const found = await versionAt(disk, place);
    if (found === versionOf(file)) return;
    const before = await disk.stat(place);
    const logged = found !== undefined && (await hasWrittenLog(this.#stack, file.path, this.#seeded));
    if (found !== undefined && (found !== lastPut || logged)) await this.#keep(file.path);
    if (logged) await this.#moveLogsAway(file.path);
    if (before && (before.kind !== "file" || file.kind !== "file")) await disk.remove(place);

    const source = seedSource(this.#stack.paths, this.#release, file.path);
    if (file.kind === "link") await disk.symlink((await disk.readLink(source)) ?? "", place);
    else await disk.write(place, disk.stream(source), this.#owners.modeOf(file));
    await this.#owners.give(file.path, before);
  }

  /** The bundle no longer has this file. It goes only if it is still as it was put there. */
  async withdraw(path: string, version: string): Promise<void> {
    const { disk } = this.#stack.node;
    const place = dataPath(this.#stack, path);
    if (version.startsWith("folder") || (await this.#linkOnTheWay(parentOf(path)))) return;
    if (await isPartOfLiveDatabase(this.#stack, path, this.#seeded)) return;
    if ((await versionAt(disk, place)) === version) await disk.remove(place);
  }

  async #moveLogsAway(database: string): Promise<void> {
    const { disk } = this.#stack.node;
    for (const path of companionsOf(database)) {
      if ((await disk.stat(dataPath(this.#stack, path)))?.kind !== "file") continue;
      await this.#keep(path);
      await disk.remove(dataPath(this.#stack, path));
    }
  }

  async prepareMount({ path, folder }: Root, isPacked: boolean): Promise<void> {
    const link = await this.#linkOnTheWay(path);
    const { disk } = this.#stack.node;
    if (link !== undefined) {
      const top = await disk.realPath(dataPath(this.#stack, this.#outermost(path)));
      const real = await disk.realPath(dataPath(this.#stack, path));
      if (top && real && isWithin(real, top)) return;
      throw new Failure(
        "BUNDLE_PATH",
        `${dataPath(this.#stack, link)} is a link that leads out of the stack's data, and ${writtenPath(path)} would be mounted through it.`,
        {
          remedy: "A container may have made it. Remove the link, then publish again.",
        },
      );
    }
    if (folder && !(await disk.stat(dataPath(this.#stack, path)))) await this.#makeFolders(path);
    if (folder || isPacked || !this.#owners.makesFile(path)) return;
    if (!(await disk.stat(dataPath(this.#stack, path)))) await this.#makeFolders(parentOf(path));
    await this.#owners.makeFile(path);
  }

  settleOwners(): Promise<void> {
    return this.#owners.settle(async (path) => (await this.#linkOnTheWay(path)) !== undefined);
  }

  #outermost(path: string): string {
    const { data_roots, adopted_data } = this.#stack.journal;
    const holders = [...data_roots, ...Object.keys(adopted_data)].filter((root) => isWithin(path, root));
    return holders.sort((a, b) => a.length - b.length)[0] ?? path;
  }

  /** Beneath a writable mount, even an earlier release's, any part of a path may be a container's link, which root must not follow. */
  #containerControls(path: string): boolean {
    return path !== this.#outermost(path);
  }

  async #linkOnTheWay(path: string): Promise<string | undefined> {
    for (const step of ancestry(path).filter((part) => this.#containerControls(part))) {
      if ((await this.#stack.node.disk.stat(dataPath(this.#stack, step)))?.kind === "link") return step;
    }
    return undefined;
  }

  async #makeFolders(path: string): Promise<void> {
    const { disk } = this.#stack.node;
    for (const step of ["", ...ancestry(path)]) {
      const place = dataPath(this.#stack, step);
      const kind = (await disk.stat(place))?.kind;
      if (kind === "folder" || (kind === "link" && !this.#containerControls(step))) continue;
      if (kind) {
        await this.#keep(step);
        await disk.remove(place);
      }
      await disk.makeFolder(place, this.#owners.modeOf({ path: step, kind: "folder", executable: false }));
      await this.#owners.give(step);
    }
  }

  async #keep(path: string): Promise<void> {
    const { disk } = this.#stack.node;
    const [place, copy] = [dataPath(this.#stack, path), join(this.#keptIn, path)];
    await disk.makeFolder(dirname(copy));
    const info = await disk.stat(place);
    if (info?.kind === "file") {
      // The old container still runs, and a link also gets what it writes from now on. Data on another disk is copied.
      await disk.hardLink(place, copy).catch(() => disk.write(copy, disk.stream(place), info.mode & 0o777));
      await disk.sync(dirname(copy));
    } else await disk.rename(place, copy);
    this.#stack.log.warn(
      `${writtenPath(path)} had been changed on this node, and the bundle replaces it. A copy is at ${copy}.`,
    );
  }
}

function parentOf(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf("/")));
}

/** `a`, `a/b` and `a/b/c` for `a/b/c`. */
function ancestry(path: string): string[] {
  const parts = path.split("/").filter(Boolean);
  return parts.map((_, index) => parts.slice(0, index + 1).join("/"));
}
