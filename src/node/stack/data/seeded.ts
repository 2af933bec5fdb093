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
