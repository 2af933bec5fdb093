// The files in which two bundles differ, and their lines. Neither bundle is ever held whole.
import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { structuredPatch } from "diff";
import { gunzip, readTar } from "../../bundle/archive.ts";
import { isLikelySecret } from "../../bundle/likely-secrets.ts";
import { MANIFEST_FILE } from "../../bundle/manifest.ts";
import { SIGNATURE_FILE } from "../../bundle/signature.ts";
import { collect } from "../../core/chunks.ts";
import type { FileChange } from "../../protocol/overview.ts";

const MOST = { files: 200, filesWithLines: 30, fileBytes: 128 * 1024, edits: 500, lines: 3000, lineChars: 400 };
const MASK = "[redacted]";
/** `NAME=` and `name:`, as in an env file, YAML, JSON or a command line. */
const ASSIGNED = /([\w.-]{1,128})["']?\s*[=:]\s*(?=(\S.*))/g;
const KEY_FILE = /-----BEGIN [A-Z ]*PRIVATE KEY/;

/** Reads a gzipped bundle anew each time. */
type Source = () => AsyncIterable<Uint8Array>;

interface Print {
  readonly hash: string;
  readonly executable?: boolean;
  /** Absent for a link. */
  readonly size?: number;
}

export async function changedFiles(
  from: Source,
  to: Source,
  withLines: boolean,
): Promise<{ files: FileChange[]; more: number }> {
  const [before, after] = [await printsOf(from), await printsOf(to)];
  const all = [...new Set([...before.keys(), ...after.keys()])]
    .filter((path) => JSON.stringify(before.get(path)) !== JSON.stringify(after.get(path)))
    // Those at the top, such as the Compose file, matter most.
    .sort((a, b) => Number(a.includes("/")) - Number(b.includes("/")) || (a < b ? -1 : 1));
  const paths = all.slice(0, MOST.files);
  const isSmall = (print: Print | undefined): boolean => !print || (print.size ?? Infinity) <= MOST.fileBytes;
  const readable = paths.filter((path) => withLines && isSmall(before.get(path)) && isSmall(after.get(path)));
  const wanted = new Set(readable.slice(0, MOST.filesWithLines));
  const [was, is] = [await contentsOf(from, wanted), await contentsOf(to, wanted)];
  let room = MOST.lines;
  const files = paths.map((path): FileChange => {
    const [old, now] = [before.get(path), after.get(path)];
    const file = { path, change: !old ? "added" : now ? "changed" : "removed" } as const;
    if (old?.hash === now?.hash) return { ...file, note: `It is ${now?.executable ? "now" : "no longer"} executable.` };
    if (!withLines) return file;
    if ((now ?? old)?.size === undefined) return { ...file, note: "It is a symbolic link." };
    const lines = wanted.has(path) ? linesOf(path, was.get(path), is.get(path)) : undefined;
    if (typeof lines === "string") return { ...file, note: lines };
    if (!lines || lines.length > room) return { ...file, note: "There is too much to show." };
    room -= lines.length;
    return { ...file, lines };
  });
  return { files, more: all.length - paths.length };
}

async function printsOf(source: Source): Promise<Map<string, Print>> {
  const prints = new Map<string, Print>();
  for await (const entry of readTar(gunzip(source()))) {
    if (entry.kind === "link") prints.set(entry.path, { hash: `link ${entry.target}` });
    if (entry.kind !== "file") continue;
    const hash = createHash("sha256");
    for await (const chunk of entry.content()) hash.update(chunk);
    prints.set(entry.path, { hash: hash.digest("base64"), executable: entry.executable, size: entry.size });
  }
  prints.delete(SIGNATURE_FILE);
  return prints;
}

async function contentsOf(source: Source, paths: ReadonlySet<string>): Promise<Map<string, Buffer>> {
  const contents = new Map<string, Buffer>();
  if (paths.size === 0) return contents;
  for await (const entry of readTar(gunzip(source()))) {
    if (entry.kind !== "file") continue;
    if (paths.has(entry.path)) contents.set(entry.path, await collect(entry.content()));
    else for await (const _ of entry.content());
  }
  return contents;
}

/** The lines, or why there are none. Nothing, if there are too many. */
function linesOf(
  path: string,
  from: Buffer = Buffer.alloc(0),
  to: Buffer = Buffer.alloc(0),
): string[] | string | undefined {
  if ([from, to].some((bytes) => bytes.includes(0) || !isUtf8(bytes))) return "It is not text.";
  const textOf = (bytes: Buffer): string =>
    path === MANIFEST_FILE ? `${JSON.stringify(JSON.parse(`${bytes}`), null, 2)}\n` : `${bytes}`;
  const [was, is] = [textOf(from), textOf(to)];
  if (KEY_FILE.test(was) || KEY_FILE.test(is)) return "It holds a private key.";
  const patch = structuredPatch("", "", was, is, "", "", { context: 3, maxEditLength: MOST.edits });
  return patch?.hunks.flatMap(({ oldStart, newStart, lines }) => [
    `@@ -${oldStart} +${newStart} @@`,
    ...lines.filter((line) => !line.startsWith("\\")).map((line) => line.charAt(0) + shownLine(line.slice(1))),
  ]);
}

/** A bundle holds none of the vault's values, but its author may have typed a password into a file. */
function shownLine(whole: string): string {
  const line = whole.slice(0, 4 * MOST.lineChars);
  const secret = [...line.matchAll(ASSIGNED)].find(([, name = "", value = ""]) => masked(name, value) === MASK);
  const shown = secret ? line.slice(0, secret.index + secret[0].length) + MASK : line;
  return shown.length > MOST.lineChars ? `${shown.slice(0, MOST.lineChars)}…` : shown;
}

/** The value, unless it looks like a password. A variable's name, or which `key` of a secret is meant, gives nothing away. */
export function masked(name: string, value: string): string {
  const isReference = name === "key" || /^["']?\$(\w+|\{\w+(:?\?[^}]*)?\})["']?,?$/.test(value);
  return !isReference && isLikelySecret(name.replace(/[.-]/g, "_"), value) ? MASK : value;
}
