// SQLite keeps its latest rows in a log beside the database, whose own file can stay as it was for weeks. It replays
// that log into whatever file has the name. So a database and its logs change, stay and go as one.
import type { Stack } from "../stack.ts";
import { dataPath, type Seeded, sameContent, versionAt } from "./seeded.ts";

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
