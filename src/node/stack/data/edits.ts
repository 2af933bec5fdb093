// The bundle's files among the data that were changed on this node, and what becomes of them when the bundle changes too.
import { dirname } from "node:path";
import { isDatabaseFile } from "../../../bundle/file-kinds.ts";
import { isWithin } from "../../../bundle/paths.ts";
import { Failure } from "../../../core/failure.ts";
import { someOf } from "../../../core/text.ts";
import { peekStored } from "../../../platform/stored-file.ts";
import type { Stack } from "../stack.ts";
import type { Journal } from "../state/journal.ts";
import { releasePaths } from "../state/paths.ts";
import { type Release, readReleaseFile, releaseDir, SEEDS, type Seeds } from "../state/release-record.ts";
import { adoptedRoot } from "./adopted.ts";
import type { IsGiven } from "./look.ts";
import {
  databaseOf,
  dataPath,
  hasWrittenLog,
  isPartOfLiveDatabase,
  SEEDED,
  type Seeded,
  sameContent,
  versionAt,
  versionOf,
} from "./seeded.ts";

type SeedFile = Seeds["files"][number];

/** A version that tugd put in place, as opposed to one that it found in an adopted folder. */
const WAS_PUT = /^(file|link)/;
const PATHS_IN_REMEDY = 5;

/** Without the lock, so a damaged file is left where it is. */
export async function peekSeeded({ node, paths }: Stack): Promise<Seeded> {
  return new Map((await peekStored(node.disk, paths.seeded, SEEDED).catch(() => undefined))?.files);
}

/** Only a file that is newer than tugd's last seeding is read. With a `limit`, those beyond it are taken to be as before. */
export async function editsOf(stack: Stack, limit?: number): Promise<{ edited: string[]; isGiven: IsGiven }> {
  const { node, paths, journal } = stack;
  const seededAt = journal.data_roots.length > 0 ? await node.disk.stat(paths.seeded) : undefined;
  if (!seededAt) return { edited: [], isGiven: () => false };
  const seeded = await peekSeeded(stack);
  const put = [...seeded].filter(([, version]) => WAS_PUT.test(version));
  const before = new Set(journal.edited);
  const isEdited = async (path: string, version: string, index: number): Promise<boolean> => {
    if (limit !== undefined && (before.has(path) || index >= limit)) return before.has(path);
    const info = await node.disk.stat(dataPath(stack, path));
    if (!info) return false;
    if (isDatabaseFile(path) && (await hasWrittenLog(stack, path, seeded))) return true;
    const newer = info.modifiedMs > seededAt.modifiedMs;
    if (journal.sightings !== null && newer === before.has(path)) return newer;
    return !sameContent(await versionAt(node.disk, dataPath(stack, path)), version);
  };
  const edited = new Set<string>();
  for (const [index, [path, version]] of put.entries())
    if (await isEdited(path, version, index).catch(() => true)) edited.add(path);
  const data = (await node.disk.realPath(paths.data)) ?? paths.data;
  const real = { paths: { ...paths, data }, journal };
  const given = new Set(put.filter(([path]) => !edited.has(path)).map(([path]) => dataPath(real, path)));
  return { edited: [...edited].sort(), isGiven: (path) => given.has(path) };
}

/** Going back to a bundle that ran here before the present one. */
export function isUndoing({ current, history, healthy }: Journal, sha: string): boolean {
  const ranBefore = history.includes(sha) || healthy.some((entry) => entry.sha === sha);
  return ranBefore && sha !== (current?.sha ?? history.at(-1));
}

export interface Clashes {
  /** The node's file stays. */
  readonly kept: SeedFile[];
  /** Changed both here and in the bundle, so the deploy is refused. */
  readonly conflicts: SeedFile[];
}

/** Of the files that are about to be put among the data, those that would take the place of what was written here. */
export async function clashesOf(
  stack: Stack,
  { manifest }: Pick<Release, "manifest">,
  toPut: readonly SeedFile[],
  { seeded, forward }: { seeded: Seeded; forward: boolean },
): Promise<Clashes> {
  const clashing: SeedFile[] = [];
  for (const file of toPut) if (await overwrites(stack, file, seeded)) clashing.push(file);
  if (clashing.length === 0 || !forward) return { kept: clashing, conflicts: [] };
  const running = await runningVersions(stack);
  const isNew = (file: SeedFile): boolean =>
    ![seeded, running].some((versions) => sameContent(versions.get(file.path), versionOf(file)));
  // Even under `replace`, the bundle's log goes in only with the bundle's database.
  const strayLogs: SeedFile[] = [];
  for (const file of clashing) {
    const alone = !toPut.some(({ path }) => path === databaseOf(file.path));
    if (alone && (await isPartOfLiveDatabase(stack, file.path, seeded))) strayLogs.push(file);
  }
  return {
    kept: clashing.filter((file) => !isNew(file) || strayLogs.includes(file)),
    conflicts: clashing.filter((file) => isNew(file) && !isReplaced(manifest.replace, file.path)),
  };
}

export function isReplaced(replace: readonly string[] | undefined, path: string): boolean {
  return replace?.some((listed) => isWithin(path, listed) || databaseOf(path) === listed) ?? false;
}

export function conflictFailure(paths: readonly string[]): Failure {
  const listed = paths
    .slice(0, PATHS_IN_REMEDY)
    .map((path) => `./${path}`)
    .join(", ");
  const [has, it] = paths.length === 1 ? ["has", "it"] : ["have", "them"];
  return new Failure(
    "DATA_CONFLICT",
    `${someOf(paths.map((path) => `./${path}`))} ${has} been changed on the node, and this bundle changes ${it} differently.`,
    {
      remedy: `To keep the node's, add \`data: [${listed}]\` to tugd.yaml, which leaves ${it} out of the bundle. To have the bundle's, add \`replace: [${listed}]\`; the node's then goes to kept/.`,
    },
  );
}

/** For seeding: only a deploy of a new bundle may replace a changed file. Gives the files to leave as they are. */
export async function editsToKeep(
  stack: Stack,
  release: Release,
  toPut: readonly SeedFile[],
  seeded: Seeded,
): Promise<SeedFile[]> {
  const { journal, log } = stack;
  const { intent } = journal;
  const deploying = intent?.kind === "deploy" && intent.release === release.id && intent.step !== "restore";
  const forward = deploying && !isUndoing(journal, release.sha);
  const { kept, conflicts } = await clashesOf(stack, release, toPut, { seeded, forward });
  // The check before the deploy passed, but the old container has written to these files since.
  if (conflicts.length > 0) throw conflictFailure(conflicts.map(({ path }) => path));
  if (kept.length > 0)
    log.warn(`Changed on this node, and so left as it is: ${someOf(kept.map(({ path }) => `./${path}`))}.`);
  return kept;
}

async function overwrites(stack: Stack, file: SeedFile, seeded: Seeded): Promise<boolean> {
  const { disk } = stack.node;
  const last = seeded.get(file.path);
  // What tugd found in an adopted folder has its own rules.
  if (adoptedRoot(stack, file.path) !== undefined && !WAS_PUT.test(last ?? "")) return false;
  const isWritten = async (path: string): Promise<boolean> =>
    !sameContent(await versionAt(disk, dataPath(stack, path)), seeded.get(path));
  const here = await disk.stat(dataPath(stack, file.path));
  if (here && file.kind !== "folder") {
    // The engine makes an empty folder in place of a mounted file that is missing.
    if (here.kind === "folder") return (await disk.list(dataPath(stack, file.path))).length > 0 && last !== "folder:";
    const version = await versionAt(disk, dataPath(stack, file.path));
    if (sameContent(version, versionOf(file))) return false;
    if (!sameContent(version, last)) return true;
  }
  if (file.kind !== "folder" && (await isPartOfLiveDatabase(stack, file.path, seeded))) return true;
  if (here && file.kind !== "folder") return false;
  // A file where the bundle needs a folder.
  for (let path = file.path; path !== "."; path = dirname(path)) {
    const kind = (await disk.stat(dataPath(stack, path)))?.kind;
    if (kind) return kind === "file" && (await isWritten(path));
  }
  return false;
}

async function runningVersions({ node, paths, journal }: Stack): Promise<Seeded> {
  if (!journal.current) return new Map();
  const file = releasePaths(releaseDir(paths, journal.current.release)).seeds;
  const seeds = await readReleaseFile(node.disk, file, SEEDS).catch(() => undefined);
  return new Map(seeds?.files.map((each) => [each.path, versionOf(each)]));
}
