import { createHash } from "node:crypto";
import { join, relative } from "node:path";
import { z } from "zod";
import { isWithin } from "../../bundle/paths.ts";
import { sha256 } from "../../core/canonical-json.ts";
import type { Disk } from "../../system/disk.ts";
import { readStored, type StoredFormat, writeStored } from "../../system/stored-file.ts";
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

/** Whether anything at or beneath `path` is more than a folder, or a bundle's file as tugd put it there. */
export async function holdsWrittenData(stack: Stack, path: string): Promise<boolean> {
  const { disk } = stack.node;
  const seeded = new Map([...(await readSeeded(stack))].map(([file, version]) => [dataPath(stack, file), version]));
  const visit = async (place: string, top: boolean): Promise<boolean> => {
    const kind = (await disk.stat(place))?.kind;
    if (kind === undefined || kind === "other") return false;
    if (seeded.has(place) && kind !== "folder") return seeded.get(place) !== (await versionAt(disk, place));
    // An operator may have linked the whole folder to another disk.
    if (kind === "file" || (kind === "link" && !top)) return true;
    for (const name of await disk.list(place)) if (await visit(join(place, name), false)) return true;
    return false;
  };
  return visit(path, true);
}
