import { join } from "node:path";
import { Failure } from "../core/failure.ts";
import type { Disk } from "../platform/disk.ts";
import { inMib } from "./limits.ts";
import type { Entry } from "./types.ts";

export interface FolderReader {
  readonly disk: Disk;
  readonly root: string;
  /** Called for a socket, a pipe or a device. */
  special(path: string): void;
}

/** Everything beneath a folder, each folder before what it holds. Links are not followed. */
export async function* readFolder(reader: FolderReader, folder = ""): AsyncGenerator<Entry> {
  for (const name of await reader.disk.list(join(reader.root, folder))) {
    const path = join(folder, name);
    const entry = await entryAt(reader.disk, join(reader.root, path), path);
    if (entry) yield entry;
    else reader.special(path);
    if (entry?.kind === "folder") yield* readFolder(reader, entry.path);
  }
}

/** What lies at `full`, as an entry called `path`. */
export async function entryAt(disk: Disk, full: string, path: string): Promise<Entry | undefined> {
  const info = await disk.stat(full);
  if (info?.kind === "folder") return { kind: "folder", path };
  if (info?.kind === "link") return { kind: "link", path, target: (await disk.readLink(full)) ?? "" };
  if (info?.kind === "file") {
    const executable = (info.mode & 0o100) !== 0;
    return { kind: "file", path, executable, size: info.size, content: () => disk.stream(full) };
  }
  return undefined;
}

/** The first of `names` that is a file, or a link to one. */
export async function readFirst(
  disk: Disk,
  root: string,
  names: readonly string[],
  maxBytes: number,
): Promise<{ file: string; content: Buffer } | undefined> {
  for (const file of names) {
    const real = await disk.realPath(join(root, file));
    const info = real === undefined ? undefined : await disk.stat(real);
    if (real === undefined || info?.kind !== "file") continue;
    if (info.size > maxBytes) {
      throw new Failure("BUNDLE_INVALID", `${file} is past its limit of ${inMib(maxBytes)}.`, {
        remedy: "Move large content into files of its own.",
      });
    }
    return { file, content: (await disk.read(real)) ?? Buffer.alloc(0) };
  }
  return undefined;
}
