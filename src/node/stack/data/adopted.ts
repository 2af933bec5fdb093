import { dirname } from "node:path";
import { isWithin } from "../../../bundle/paths.ts";
import { someOf } from "../../../core/text.ts";
import { seedSource } from "../prepare/stage/places.ts";
import type { Stack } from "../stack.ts";
import type { Release, Seeds } from "../state/release-record.ts";
import { dataPath, isPartOfLiveDatabase, type Seeded, versionAt, versionOf } from "./seeded.ts";

// A bundle that is packed from an adopted project's own folder carries a copy of the data in it. That copy is stale
// at once, and putting back even part of it would corrupt a database.

/** Before a version in `Seeded`: the bundle had it too, but it was written on this node and not put there. */
const FOUND = "found:";

type SeedFile = Seeds["files"][number];
/** `found`: written here, and the bundle has the same. `live`: written here, and the bundle's may be a stale copy. */
type Provenance = "missing" | "replaceable" | "found" | "live";

export interface Sorted {
  readonly toPut: SeedFile[];
  /** To be remembered, and not touched. */
  readonly found: [string, string][];
}

/** The folder or file of an adopted project that holds this path of the bundle. */
export function adoptedRoot({ journal }: Pick<Stack, "journal">, path: string): string | undefined {
  return Object.keys({ ...journal.adopted_inputs, ...journal.adopted_data }).find((root) => isWithin(path, root));
}

/** Of the files that the bundle has changed, those that can be put in place without harm to an adopted folder's data. */
export async function sparingLiveData(
  stack: Stack,
  release: Pick<Release, "sha" | "manifest">,
  files: Seeds["files"],
  seeded: Seeded,
): Promise<Sorted> {
  const changed = files.filter((file) => seeded.get(file.path) !== FOUND + versionOf(file));
  const provenances = new Map<SeedFile, Provenance>();
  for (const file of changed) {
    if (file.kind === "folder" || adoptedRoot(stack, file.path) === undefined) continue;
    provenances.set(file, await provenanceOf(stack, release, file, seeded));
  }
  const those = (wanted: Provenance): SeedFile[] => changed.filter((file) => provenances.get(file) === wanted);
  const spared = new Set(those("live"));
  const liveRoots = new Set([...spared].map(({ path }) => adoptedRoot(stack, path)));
  const liveFolders = new Set([...spared].map(({ path }) => dirname(path)));
  // The rest of a database: a journal that it has deleted since, and the files that it has not written lately.
  for (const file of those("missing")) if (liveFolders.has(dirname(file.path))) spared.add(file);
  for (const file of [...those("missing"), ...those("replaceable")]) {
    if (liveRoots.has(adoptedRoot(stack, file.path)) && (await isBinary(stack, release, file))) spared.add(file);
  }
  if (spared.size > 0) stack.log.warn(sparedWarning([...spared]));
  return {
    toPut: changed.filter((file) => !spared.has(file) && provenances.get(file) !== "found"),
    found: those("found").map((file) => [file.path, FOUND + versionOf(file)]),
  };
}

async function provenanceOf(
  stack: Stack,
  release: Pick<Release, "sha" | "manifest">,
  file: SeedFile,
  seeded: Seeded,
): Promise<Provenance> {
  const { node, journal } = stack;
  const place = dataPath(stack, file.path);
  const info = await node.disk.stat(place);
  if (!info) return "missing";
  const inUse = await isPartOfLiveDatabase(stack, file.path, seeded);
  if (!inUse && info.modifiedMs <= journal.adopted_since) return "replaceable";
  const here = await versionAt(node.disk, place);
  if (inUse) return here === versionOf(file) ? "found" : "live";
  const last = seeded.get(file.path);
  if (here === last) return "replaceable";
  if (here === versionOf(file)) return "found";
  if (last === undefined) return "live";
  if (!last.startsWith(FOUND)) return (await isBinary(stack, release, file)) ? "live" : "replaceable";
  // If the file here is unchanged since the last bundle, a new bundle's version is the author's edit and no stale copy.
  return last === FOUND + here && !journal.history.includes(release.sha) ? "replaceable" : "live";
}

/** As git tells it, by a NUL near the start. */
async function isBinary(
  { node, paths }: Stack,
  release: Pick<Release, "sha" | "manifest">,
  file: SeedFile,
): Promise<boolean> {
  if (file.kind !== "file") return false;
  for await (const chunk of node.disk.stream(seedSource(paths, release, file.path))) return chunk.includes(0);
  return false;
}

function sparedWarning(files: readonly SeedFile[]): string {
  const named = someOf(files.map(({ path }) => `./${path}`));
  return `Left out of the bundle, to spare what was written on this node: ${named}. If that is data, list it under \`data\` in tugd.yaml; if not, move the node's file away and deploy again.`;
}
