import { createHash } from "node:crypto";
import { byCodePoint, canonicalJson, sha256 } from "../core/canonical-json.ts";
import { inMib, invalidBundle, LIMITS, pastLimit } from "./limits.ts";
import { followLinks, quoted } from "./paths.ts";
import type { BundleFile, Entry } from "./types.ts";

/** What a bundle holds. Packing and reading both go through it, so they agree on the rules and on the sha. */
export class Listing {
  readonly #files = new Map<string, BundleFile>();
  /** Folders known only as parents so far: an archive may name them later, or never. */
  readonly #implied = new Set<string>();
  #bytes = 0;

  /** Checks an entry before any of it is stored. Gives the folders that it is the first to need, outermost first. */
  admit(entry: Entry): string[] {
    const { path, kind } = entry;
    checkPath(path);
    if (kind === "folder" && this.#implied.delete(path)) return [];
    if (this.#files.has(path)) throw invalidBundle(`The bundle has ${quoted(path)} twice.`);
    const folders = this.#addParents(path);
    if (kind === "link") checkTarget(entry);
    if (kind === "file") this.#bytes += entry.size;
    if (this.#bytes > LIMITS.unpackedBytes) throw pastLimit(`${inMib(LIMITS.unpackedBytes)} unpacked`);
    const link = kind === "link" ? { hash: sha256(entry.target), target: entry.target } : {};
    this.#add({ path, kind, executable: kind === "file" && entry.executable, hash: "", ...link });
    return kind === "folder" ? [...folders, path] : folders;
  }

  /** Passes an admitted file's content on, and notes its hash at the end. */
  async *hashing(entry: Extract<Entry, { kind: "file" }>): AsyncGenerator<Uint8Array> {
    const hash = createHash("sha256");
    let size = 0;
    for await (const chunk of entry.content()) {
      size += chunk.length;
      if (size > entry.size) break;
      hash.update(chunk);
      yield chunk;
    }
    const { path, kind, executable } = entry;
    if (size !== entry.size) throw invalidBundle(`${quoted(path)} changed while it was being read.`, "Try again.");
    this.#files.set(path, { path, kind, executable, hash: hash.digest("hex") });
  }

  /** Links are checked last, because one may lead through another. */
  finish(unhashed: string): { sha: string; files: BundleFile[] } {
    const files = [...this.#files.values()].filter(({ path }) => path !== unhashed);
    files.sort((a, b) => byCodePoint(a.path, b.path));
    const links = linksOf(files);
    for (const [path, target] of links) {
      if (followLinks(path, links) === undefined) throw linkLeaves(path, target);
    }
    const hash = createHash("sha256").update("[");
    for (const [index, { target: _, ...listed }] of files.entries()) {
      hash.update(`${index > 0 ? "," : ""}${canonicalJson(listed)}`);
    }
    return { sha: hash.update("]").digest("hex"), files };
  }

  #addParents(path: string): string[] {
    const added: string[] = [];
    for (let end = path.lastIndexOf("/"); end > 0; end = path.lastIndexOf("/", end - 1)) {
      const parent = path.slice(0, end);
      const known = this.#files.get(parent);
      if (known?.kind === "folder") break;
      if (known) throw invalidBundle(`${quoted(path)} lies beneath a ${known.kind}.`);
      this.#add({ path: parent, kind: "folder", executable: false, hash: "" });
      this.#implied.add(parent);
      added.unshift(parent);
    }
    return added;
  }

  #add(file: BundleFile): void {
    if (this.#files.size >= LIMITS.entries) throw pastLimit(`${LIMITS.entries} files, folders and links`);
    this.#files.set(file.path, file);
  }
}

export function linksOf(files: readonly BundleFile[]): Map<string, string> {
  return new Map(files.flatMap(({ path, target }) => (target === undefined ? [] : [[path, target]])));
}

function checkPath(path: string): void {
  const parts = path.split("/");
  if (parts.some((part) => part === "" || part === "." || part === "..")) {
    throw invalidBundle(`The bundle has an absolute or \`..\` path, or an empty name: ${quoted(path)}.`);
  }
  const remedy = "Rename it, or name it in .tugdignore.";
  if (/\p{Cc}/u.test(path)) throw invalidBundle(`${quoted(path)} has a control character in its name.`, remedy);
  if (Buffer.byteLength(path) > LIMITS.pathBytes || parts.some((part) => Buffer.byteLength(part) > LIMITS.nameBytes)) {
    const limit = `${LIMITS.pathBytes} bytes for a path and ${LIMITS.nameBytes} for a name`;
    throw invalidBundle(`${quoted(path)} is past the limit of ${limit}.`, remedy);
  }
}

function checkTarget({ path, target }: { path: string; target: string }): void {
  const wellFormed = /^[^/\p{Cc}]\P{Cc}*$/u.test(target) && Buffer.byteLength(target) <= LIMITS.pathBytes;
  if (!wellFormed) throw linkLeaves(path, target);
}

function linkLeaves(path: string, target: string): Error {
  return invalidBundle(
    `The link ${quoted(path)} to ${quoted(target)} leaves the bundle, or loops.`,
    "Make it a relative link within the folder, replace it with a copy, or name it in .tugdignore.",
  );
}
