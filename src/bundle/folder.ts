import { join } from "node:path";
import type { Disk } from "../system/disk.ts";
import type { Entry } from "./types.ts";

export interface FolderReader {
  readonly disk: Disk;
  readonly root: string;
  /** What is not wanted is not entered either. */
  wanted?(entry: Entry): Promise<boolean>;
  /** Called for a socket, a pipe or a device. */
  special(path: string): void;
}

/** Everything beneath a folder, each folder before what it holds. Links are not followed. */
export async function* readFolder(reader: FolderReader, folder = ""): AsyncGenerator<Entry> {
  for (const name of await reader.disk.list(join(reader.root, folder))) {
    const entry = await entryAt(reader, join(folder, name));
    if (!entry || (await reader.wanted?.(entry)) === false) continue;
    yield entry;
    if (entry.kind === "folder") yield* readFolder(reader, entry.path);
  }
}

async function entryAt(reader: FolderReader, path: string): Promise<Entry | undefined> {
  const { disk } = reader;
  const full = join(reader.root, path);
  const info = await disk.stat(full);
  if (info?.kind === "folder") return { kind: "folder", path };
  if (info?.kind === "link") return { kind: "link", path, target: (await disk.readLink(full)) ?? "" };
  if (info?.kind === "file") {
    const executable = (info.mode & 0o100) !== 0;
    return { kind: "file", path, executable, size: info.size, content: () => disk.stream(full) };
  }
  reader.special(path);
  return undefined;
}
