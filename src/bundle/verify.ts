import { collect } from "../core/chunks.ts";
import { inMib, invalidBundle, LIMITS } from "./limits.ts";
import { Listing } from "./listing.ts";
import { MANIFEST_FILE, parseManifest } from "./manifest.ts";
import { quoted } from "./paths.ts";
import { checkSignature, SIGNATURE_FILE } from "./signature.ts";
import { modeOf } from "./tar-writer.ts";
import type { BundleFile, BundleSummary, Entry } from "./types.ts";

/** Where checked entries go. Links are not among them: they are safe to make only when all are known. */
export interface Sink {
  folder(path: string): Promise<void>;
  file(path: string, content: AsyncIterable<Uint8Array> | Uint8Array, mode: number): Promise<void>;
}

export const discard: Sink = {
  folder: async () => undefined,
  async file(_path, content) {
    if (content instanceof Uint8Array) return;
    for await (const _ of content);
  },
};

export interface Contents {
  readonly sha: string;
  readonly files: readonly BundleFile[];
  /** Apart from the sha, so that other content is called that before its manifest is believed. */
  summary(): BundleSummary;
}

/** Checks and hashes a bundle's entries while they pass into `sink`. */
export async function verifyEntries(entries: AsyncIterable<Entry>, sink: Sink): Promise<Contents> {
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
