import { z } from "zod";
import { usualMode } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import type { FileInfo } from "../../../../platform/disk.ts";
import { readStored, type StoredFormat, writeStored } from "../../../../platform/stored-file.ts";
import { adoptedRoot } from "../../data/adopted.ts";
import { dataPath } from "../../data/seeded.ts";
import type { Stack } from "../../stack.ts";
import { accessSchema, type Seeds } from "../../state/release-record.ts";
import { giveAway } from "./give.ts";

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
