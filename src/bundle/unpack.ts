import { dirname, join } from "node:path";
import { collect } from "../core/chunks.ts";
import { Failure } from "../core/failure.ts";
import { shortSha } from "../core/text.ts";
import type { Disk } from "../platform/disk.ts";
import { gunzip, modeOf, readTar } from "./archive.ts";
import { readFolder } from "./folder.ts";
import { inMib, invalidBundle, LIMITS } from "./limits.ts";
import { Listing, linksOf } from "./listing.ts";
import { MANIFEST_FILE, parseManifest } from "./manifest.ts";
import { quoted } from "./paths.ts";
import { checkSignature, SIGNATURE_FILE } from "./signature.ts";
import type { BundleFile, BundleSummary, Entry, VerifiedBundle } from "./types.ts";

export interface BundlePlace {
  readonly sha: string;
  readonly dir: string;
}

/** Unpacks a gzipped bundle into the new folder `dir`, or leaves nothing there. It does not wait for the disk. */
export async function unpackBundle(
  disk: Disk,
  source: AsyncIterable<Uint8Array>,
  place: BundlePlace,
): Promise<VerifiedBundle> {
  const { dir } = place;
  await disk.makeFolder(dirname(dir));
  await disk.makeFolder(dir, 0o755);
  try {
    const contents = await verifyEntries(readTar(gunzip(source)), {
      folder: (path) => disk.makeFolder(join(dir, path), 0o755),
      file: (path, content, mode) => disk.create(join(dir, path), content, mode),
    });
    const bundle = verified(contents, place);
    for (const [path, target] of linksOf(bundle.files)) await disk.symlink(target, join(dir, path));
    return bundle;
  } catch (error) {
    await disk.remove(dir).catch(() => undefined);
    throw error;
  }
}

/** Verifies an unpacked bundle again, from its files. */
export async function openBundle(disk: Disk, place: BundlePlace): Promise<VerifiedBundle> {
  const special = (path: string): never => {
    throw invalidBundle(`${quoted(path)} is not a plain file, folder or symbolic link.`);
  };
  return verified(await verifyEntries(readFolder({ disk, root: place.dir, special }), discard), place);
}

function verified({ sha, files, summary }: Contents, place: BundlePlace): VerifiedBundle {
  if (sha !== place.sha) {
    const fact = `The bundle's content has the sha ${shortSha(sha)}, not ${shortSha(place.sha)}.`;
    throw new Failure("BUNDLE_SHA_MISMATCH", fact, { remedy: "Publish it again." });
  }
  return { ...summary(), dir: place.dir, files } as VerifiedBundle;
}

/** Reads a gzipped bundle through with every check of unpacking, and writes nothing. */
export async function inspectBundle(source: AsyncIterable<Uint8Array>): Promise<BundleSummary> {
  return (await verifyEntries(readTar(gunzip(source)), discard)).summary();
}

/** Where checked entries go. Links are not among them: they are safe to make only when all are known. */
export interface Sink {
  folder(path: string): Promise<void>;
  file(path: string, content: AsyncIterable<Uint8Array> | Uint8Array, mode: number): Promise<void>;
}

const discard: Sink = {
  folder: async () => undefined,
  async file(_path, content) {
    if (content instanceof Uint8Array) return;
    for await (const _ of content);
  },
};

export interface Contents {
  readonly sha: string;
  readonly files: readonly BundleFile[];
  /** A function, so that the caller can compare the sha first and never parse the manifest of the wrong bundle. */
  summary(): BundleSummary;
}

/** Checks and hashes a bundle's entries while they pass into `sink`. */
async function verifyEntries(entries: AsyncIterable<Entry>, sink: Sink): Promise<Contents> {
  const listing = new Listing();
  const generated = new Map<string, Buffer>();
  for await (const entry of entries) {
    const isGenerated = entry.path === MANIFEST_FILE || entry.path === SIGNATURE_FILE;
    if (isGenerated && (entry.kind !== "file" || entry.size > LIMITS.settingsBytes)) {
      throw invalidBundle(`${entry.path} must be a file of at most ${inMib(LIMITS.settingsBytes)}.`);
    }
    if (entry.path.startsWith(`${SIGNATURE_FILE}/`)) throw invalidBundle(`${SIGNATURE_FILE} must be a file.`);
    for (const folder of listing.admit(entry)) await sink.folder(folder);
    if (entry.kind !== "file") continue;
    if (isGenerated) generated.set(entry.path, await collect(listing.hashing(entry)));
    await sink.file(entry.path, generated.get(entry.path) ?? listing.hashing(entry), modeOf(entry));
  }
  const { sha, files } = listing.finish(SIGNATURE_FILE);
  return {
    sha,
    files: files.filter(({ path }) => path !== MANIFEST_FILE),
    summary: () => summarise(sha, generated, files),
  };
}

function summarise(sha: string, generated: ReadonlyMap<string, Buffer>, files: readonly BundleFile[]): BundleSummary {
  const manifestBytes = generated.get(MANIFEST_FILE);
  if (!manifestBytes) throw invalidBundle(`The bundle has no ${MANIFEST_FILE}.`);
  const manifest = parseManifest(manifestBytes);
  // A node writes the rendered `.env` there, so no link may stand in for it.
  if (manifest.folder && !files.some(({ kind, path }) => kind === "folder" && path === manifest.folder)) {
    throw invalidBundle(`The bundle lacks the stack's folder ${quoted(manifest.folder)}.`);
  }
  const signatureBytes = generated.get(SIGNATURE_FILE);
  return { sha, manifest, signature: signatureBytes && checkSignature(signatureBytes, { sha, stack: manifest.stack }) };
}
