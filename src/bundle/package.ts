// A package of tugd itself, as `npm run dist` makes it.
import { createReadStream } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { attempt } from "../core/attempt.ts";
import { collect } from "../core/chunks.ts";
import { Failure, isFailure } from "../core/failure.ts";
import { MANIFEST_FILE, type PackageManifest, packageManifestSchema } from "../protocol/packages.ts";
import { gunzip, gzip, readTar, writeTar } from "./archive.ts";
import { quoted } from "./paths.ts";
import type { Entry } from "./types.ts";

export type PackageFile = Extract<Entry, { kind: "file" }>;

const FOLDERS = ["bin", "dist", "libexec", "licenses", "runtime", "systemd"];
const PROGRAMS = ["bin/tugd", "runtime/node"];
const REQUIRED = [MANIFEST_FILE, ...PROGRAMS, "dist/tugd.cjs", "systemd/tugd-agent.service"];
const SEGMENT = /^[\w@][\w@+.-]{0,127}$/;
const MAX_ENTRIES = 1000;
const MAX_MANIFEST_BYTES = 16_384;

function notAPackage(why: string): Failure {
  return new Failure("INPUT_INVALID", `That is not a package of tugd: ${why}.`, {
    remedy: "Give the .tar.gz that `npm run dist` makes.",
  });
}

/**
 * Reads a package to its end, and refuses one that is unsafe to unpack or could not run. `onFile` gets each file, by its
 * path beneath the top folder, and must read its content.
 */
export async function readPackage(
  source: AsyncIterable<Uint8Array>,
  onFile: (file: PackageFile) => Promise<void> = skip,
): Promise<PackageManifest> {
  const isExecutable = new Map<string, boolean>();
  let manifest: Buffer | undefined;
  try {
    for await (const file of filesOf(source)) {
      if (isExecutable.has(file.path)) throw notAPackage(`it holds ${file.path} twice`);
      isExecutable.set(file.path, file.executable);
      if (file.path !== MANIFEST_FILE) await onFile(file);
      else if (file.size > MAX_MANIFEST_BYTES) throw notAPackage(`its ${MANIFEST_FILE} is too large`);
      else {
        const bytes = await collect(file.content());
        manifest = bytes;
        await onFile({ ...file, content: () => once(bytes) });
      }
    }
  } catch (error) {
    throw isFailure(error, "BUNDLE_INVALID") ? notAPackage("it is damaged, cut short or no .tar.gz") : error;
  }
  const missing = REQUIRED.find((path) => !isExecutable.has(path));
  if (missing) throw notAPackage(`it has no ${missing}`);
  const inert = PROGRAMS.find((path) => !isExecutable.get(path));
  if (inert) throw notAPackage(`its ${inert} is not executable`);
  const parsed = packageManifestSchema.safeParse(attempt(() => JSON.parse(String(manifest))));
  if (parsed.success) return parsed.data;
  throw notAPackage(`its ${MANIFEST_FILE} has no usable \`${parsed.error.issues[0]?.path.join(".") || "content"}\``);
}

async function* filesOf(source: AsyncIterable<Uint8Array>): AsyncGenerator<PackageFile> {
  let top: string | undefined;
  let count = 0;
  for await (const entry of readTar(gunzip(source))) {
    const [first, ...rest] = entry.path.split("/");
    top ??= first;
    if (++count > MAX_ENTRIES) throw notAPackage(`it has more than ${MAX_ENTRIES} entries`);
    if (first !== top || (entry.kind === "file" && rest.length === 0)) throw notAPackage("it is not one folder");
    if (entry.kind === "link" || ![first, ...rest].every((segment) => SEGMENT.test(segment ?? ""))) {
      throw notAPackage(`${quoted(entry.path)} is not a plain file with a plain name`);
    }
    if (entry.kind === "file") yield { ...entry, path: rest.join("/") };
  }
}

async function* once(bytes: Buffer): AsyncGenerator<Buffer> {
  yield bytes;
}

async function skip(file: PackageFile): Promise<void> {
  for await (const _ of file.content());
}

/** Makes the package again from the folder that it was unpacked into. Whatever else lies there is left out. */
export function repack(root: string, { version, arch }: PackageManifest): AsyncIterable<Buffer> {
  async function* entries(): AsyncGenerator<Entry> {
    for (const path of await packagePaths(root)) {
      const { size, mode } = await stat(join(root, path));
      const content = () => createReadStream(join(root, path), { highWaterMark: 2 ** 20 });
      yield {
        kind: "file",
        path: `tugd-${version}-linux-${arch}/${path}`,
        size,
        executable: (mode & 0o100) > 0,
        content,
      };
    }
  }
  return gzip(writeTar(entries()));
}

/** The files of an installation, by their paths beneath it. */
export async function packagePaths(root: string): Promise<string[]> {
  const present = await readdir(root);
  const paths: string[] = present.filter((name) => name === MANIFEST_FILE);
  for (const folder of FOLDERS.filter((name) => present.includes(name))) {
    for (const path of (await readdir(join(root, folder), { recursive: true })).sort()) {
      if ((await stat(join(root, folder, path))).isFile()) paths.push(`${folder}/${path}`);
    }
  }
  return paths;
}
