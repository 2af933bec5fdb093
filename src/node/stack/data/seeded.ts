import { createHash } from "node:crypto";
import { join, relative } from "node:path";
import { z } from "zod";
import { isWithin } from "../../../bundle/paths.ts";
import { sha256 } from "../../../core/canonical-json.ts";
import type { Disk } from "../../../platform/disk.ts";
import { readStored, type StoredFormat, writeStored } from "../../../platform/stored-file.ts";
import type { Stack } from "../stack.ts";

/** By bundle path: the version of the bundle's file that was last put among the data. */
export type Seeded = Map<string, string>;

export const SEEDED: StoredFormat<{ files: [string, string][] }> = {
  version: 1,
  schema: z.object({ files: z.array(z.tuple([z.string(), z.string()])) }),
};

export async function readSeeded({ node, paths }: Stack): Promise<Seeded> {
  return new Map((await readStored(node.disk, paths.seeded, SEEDED))?.files);
}

export function writeSeeded({ node, paths }: Stack, seeded: Seeded): Promise<void> {
  return writeStored(node.disk, paths.seeded, SEEDED, { files: [...seeded] });
}

/** Where a writable path of the bundle lives on this node. */
export function dataPath({ paths, journal }: Pick<Stack, "paths" | "journal">, path: string): string {
  const [adopted] = Object.entries({ ...journal.adopted_inputs, ...journal.adopted_data })
    .filter(([root]) => isWithin(path, root))
    .sort(([a], [b]) => b.length - a.length);
  return adopted ? join(adopted[1], relative(`/${adopted[0]}`, `/${path}`)) : join(paths.data, path);
}

export function versionOf(file: { kind: string; executable: boolean; hash: string }): string {
  return `${file.kind}${file.executable ? "+x" : ""}:${file.hash}`;
}

/** The version of what lies at `path`, in the terms of `versionOf`. Links are not followed. */
export async function versionAt(disk: Disk, path: string): Promise<string | undefined> {
  const info = await disk.stat(path);
  if (!info) return undefined;
  const hash = createHash("sha256");
  if (info.kind === "file") for await (const chunk of disk.stream(path)) hash.update(chunk);
  const content =
    info.kind === "link" ? sha256((await disk.readLink(path)) ?? "") : info.kind === "file" ? hash.digest("hex") : "";
  return versionOf({ kind: info.kind, executable: info.kind === "file" && (info.mode & 0o100) !== 0, hash: content });
}

/** An entry point that runs `chmod -R` has not changed what a file says. */
export function sameContent(a: string | undefined, b: string | undefined): boolean {
  return a?.replace("+x", "") === b?.replace("+x", "");
}

// SQLite keeps its latest rows in a log beside the database, whose own file can stay as it was for weeks. It replays
// that log into whatever file has the name. So a database and its logs change, stay and go as one.

const LOGS = ["-wal", "-journal"];
/** An index of the log, which holds no rows. */
const INDEX = "-shm";

export function companionsOf(database: string): string[] {
  return [...LOGS, INDEX].map((suffix) => database + suffix);
}

/** The database that a log belongs to. Any other file stands for itself. */
export function databaseOf(path: string): string {
  const suffix = [...LOGS, INDEX].find((each) => path.endsWith(each));
  return suffix ? path.slice(0, -suffix.length) : path;
}

export async function hasWrittenLog(stack: Stack, database: string, seeded: Seeded): Promise<boolean> {
  for (const suffix of LOGS) if (await isWrittenFile(stack, database + suffix, seeded)) return true;
  return false;
}

/** The file is a database whose log was written on this node, or the log of a database that was. */
export async function isPartOfLiveDatabase(stack: Stack, path: string, seeded: Seeded): Promise<boolean> {
  const database = databaseOf(path);
  if ((await stack.node.disk.stat(dataPath(stack, database)))?.kind !== "file") return false;
  return (
    (await hasWrittenLog(stack, database, seeded)) || (database !== path && isWrittenFile(stack, database, seeded))
  );
}

async function isWrittenFile(stack: Stack, path: string, seeded: Seeded): Promise<boolean> {
  const [{ disk }, place] = [stack.node, dataPath(stack, path)];
  // A long name leaves no room for a suffix.
  const info = await disk.stat(place).catch(() => undefined);
  if (info?.kind !== "file" || info.size === 0) return false;
  return !seeded.has(path) || !sameContent(await versionAt(disk, place), seeded.get(path));
}
