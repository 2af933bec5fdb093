import { join } from "node:path";
import { z } from "zod";
import { isPrivate, Modes, usualMode } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import type { VerifiedBundle } from "../../../../bundle/types.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import { errnoOf, Failure } from "../../../../core/failure.ts";
import type { Disk, FileInfo } from "../../../../platform/disk.ts";
import { readStored, type StoredFormat, writeStored } from "../../../../platform/stored-file.ts";
import { adoptedRoot } from "../../data/adopted.ts";
import { dataPath } from "../../data/seeded.ts";
import type { Stack } from "../../stack.ts";
import { accessSchema, type Seeds } from "../../state/release-record.ts";
import type { Access } from "./access.ts";

type Given = z.infer<typeof accessSchema>;
type SeedFile = Seeds["files"][number];

/** What tugd last gave, which tells a container's own changes from it. */
export const OWNERS: StoredFormat<{ given: Given[] }> = {
  version: 1,
  schema: z.object({ given: z.array(accessSchema) }),
};

/** Gives a release's modes and owners to the stack's data. */
export class DataOwners {
  readonly #stack: Stack;
  readonly #seeds: Seeds;
  readonly #wanted: ReadonlyMap<string, Given>;

  constructor(stack: Stack, seeds: Seeds) {
    this.#stack = stack;
    this.#seeds = seeds;
    this.#wanted = new Map(seeds.access?.map((access) => [access.path, access]));
  }

  modeOf(file: Pick<SeedFile, "path" | "kind" | "executable">): number {
    return this.#wanted.get(file.path)?.mode ?? usualMode(file);
  }

  /** For what was just made. A file that replaces one `before` keeps its owner, whom a container may have chosen. */
  async give(path: string, before?: FileInfo): Promise<void> {
    const wanted = this.#wanted.get(path);
    const holders = this.#seeds.roots.filter((root) => root.owner && isWithin(path, root.path));
    const usual = wanted?.owner ?? holders.sort((a, b) => b.path.length - a.path.length)[0]?.owner;
    const owner = before && !wanted?.needsOwner ? ([before.uid, before.gid] as Given["owner"]) : usual;
    if (owner) await giveAway(this.#stack.node.disk, dataPath(this.#stack, path), { ...wanted, owner }, `./${path}`);
  }

  makesFile(path: string): boolean {
    return this.#wanted.has(path);
  }

  /** A mounted file that the bundle does not have starts empty. The engine would make a folder in its place. */
  async makeFile(path: string): Promise<void> {
    const { disk } = this.#stack.node;
    const [wanted, place] = [this.#wanted.get(path), dataPath(this.#stack, path)];
    const kind = (await disk.stat(place))?.kind;
    const isEmptyFolder = kind === "folder" && (await disk.list(place)).length === 0;
    if (!wanted || (kind && !isEmptyFolder)) return;
    if (isEmptyFolder) await disk.remove(place);
    await disk.write(place, "", wanted.mode);
    await this.give(path);
  }

  /** Brings what was there already up to what has changed since the last start. Safe to repeat after a crash. */
  async settle(isBehindLink: (path: string) => Promise<boolean>): Promise<void> {
    const { node, paths } = this.#stack;
    // A release from before modes were kept says nothing of them.
    if (!this.#seeds.access) return;
    const last = new Map((await readStored(node.disk, paths.owners, OWNERS))?.given.map((it) => [it.path, it]));
    const files = new Map(this.#seeds.files.map((file) => [file.path, file]));
    const given = new Map(last);
    for (const path of new Set([...this.#wanted.keys(), ...last.keys()])) {
      const [was, wanted, file] = [last.get(path), this.#wanted.get(path), files.get(path)];
      if ((!wanted && !file) || hashJson([was ?? null]) === hashJson([wanted ?? null])) continue;
      if (wanted) given.set(path, wanted);
      else given.delete(path);
      if (adoptedRoot(this.#stack, path) === undefined && !(await isBehindLink(path)))
        await this.#change(path, was, file);
    }
    if (given.size !== last.size || [...given].some(([path, it]) => it !== last.get(path))) {
      await writeStored(node.disk, paths.owners, OWNERS, { given: [...given.values()] });
    }
  }

  /** A mode or an owner that a container has chosen stays: a database refuses to start on any other. */
  async #change(path: string, was: Given | undefined, file: SeedFile | undefined): Promise<void> {
    const { node, paths } = this.#stack;
    const place = dataPath(this.#stack, path);
    const [info, own] = await Promise.all([node.disk.stat(place), node.disk.stat(paths.root)]);
    if (info?.kind !== "file" && info?.kind !== "folder") return;
    if (file && file.kind !== info.kind) return;
    const wanted = this.#wanted.get(path);
    const usual = file ? usualMode(file) : info.kind === "folder" ? 0o755 : undefined;
    const mode = wanted?.mode ?? usual;
    const isAsGiven = info.mode === (was?.mode ?? usual);
    if (mode !== undefined && mode !== info.mode && isAsGiven) await node.disk.chmod(place, mode);
    // Ownership never goes back to root: an image that now starts as root tends to drop to the same user as before.
    if (!wanted || (wanted.owner.every((id) => id === 0) && !wanted.needsOwner)) return;
    const isOurs = info.uid === own?.uid || info.uid === was?.owner[0];
    if (isOurs || (wanted.needsOwner && file)) await giveAway(node.disk, place, wanted, `./${path}`);
  }
}

/** Only root may give files away. Under another user they stay that user's, as with plain Compose, where that will do. */
export async function giveAway(
  disk: Disk,
  place: string,
  { owner, needsOwner }: Omit<Access, "mode">,
  name: string,
): Promise<void> {
  try {
    await disk.chown(place, ...owner);
  } catch (error) {
    if (!needsOwner || (await disk.stat(place))?.uid === owner[0]) return;
    if (!["EPERM", "EINVAL"].includes(errnoOf(error) ?? "")) throw error;
    throw new Failure("START_FAILED", `tugd may not give ${name} to the user ${owner[0]}, who needs it.`, {
      remedy: "Run tugd as root, or let everyone read the file and give it no `uid`.",
      cause: error,
    });
  }
}

/** A build copies modes into its image, so what was private in its author's folder must be so in the bundle's. */
export async function keepPrivate(disk: Disk, { dir, files, manifest }: VerifiedBundle): Promise<void> {
  const modes = new Modes(manifest.modes);
  for (const file of files) {
    const mode = modes.of(file)?.mode;
    if (mode === undefined || !isPrivate(mode)) continue;
    // The bundle must still verify, and be removable.
    const own = file.kind === "folder" ? 0o700 : file.executable ? 0o500 : 0o400;
    await disk.chmod(join(dir, file.path), (mode & 0o670) | own);
  }
}
