// tar's own Parser pushes entries, skips those that it does not know and inflates without backpressure. Its
// header codecs under a pulling loop give flat memory and a refusal for everything unexpected.
import { Header } from "tar/header";
import { Pax } from "tar/pax";
import { collect } from "../core/chunks.ts";
import { invalidBundle, LIMITS, pastLimit } from "./limits.ts";
import { quoted } from "./paths.ts";
import type { Entry } from "./types.ts";

export const BLOCK_BYTES = 512;
const MAX_EXTENSION_BYTES = 64 * 1024;
/** An entry can come with a long name, a long link target and a pax header. */
const MAX_HEADERS = 4 * LIMITS.entries;

type Extension = Partial<Pick<Pax, "path" | "linkpath" | "size">>;

/** How each kind of extension header changes the entry that follows it. */
const EXTENSIONS: Partial<Record<Header["type"], (text: string) => Extension>> = {
  ExtendedHeader: (text) => Pax.parse(text),
  GlobalExtendedHeader: () => ({}),
  NextFileHasLongPath: (text) => ({ path: text.split("\0")[0] }),
  NextFileHasLongLinkpath: (text) => ({ linkpath: text.split("\0")[0] }),
};

export function paddingOf(size: number): number {
  return (BLOCK_BYTES - (size % BLOCK_BYTES)) % BLOCK_BYTES;
}

export async function* readTar(chunks: AsyncGenerator<Buffer>): AsyncGenerator<Entry> {
  const bytes = new ByteReader(chunks);
  try {
    let extension: Extension = {};
    for (let count = 0; count < MAX_HEADERS; count++) {
      const header = decodeHeader(await bytes.read(BLOCK_BYTES));
      if (!header) return await bytes.expectOnlyZeros();
      const extend = EXTENSIONS[header.type];
      const size = (extend ? undefined : extension.size) ?? header.size ?? 0;
      if (extend) {
        if (size > MAX_EXTENSION_BYTES) throw invalidBundle("The bundle has an oversized tar header.");
        const {
          path = extension.path,
          linkpath = extension.linkpath,
          size: next = extension.size,
        } = extend((await bytes.read(size)).toString());
        extension = { path, linkpath, size: next };
      } else {
        const entry = toEntry(header, { ...extension, size }, bytes);
        if (entry.path !== "." || entry.kind !== "folder") yield entry;
        extension = {};
      }
      await bytes.read(paddingOf(size));
    }
    throw pastLimit(`${LIMITS.entries} files, folders and links`);
  } finally {
    await chunks.return(undefined);
  }
}

/** `undefined` at the end of the archive. */
function decodeHeader(block: Buffer): Header | undefined {
  if (isZero(block)) return undefined;
  try {
    const header = new Header(block);
    if (header.cksumValid && Number.isSafeInteger(header.size ?? 0)) return header;
  } catch {
    // A number field that cannot be read is damage like any other.
  }
  throw invalidBundle("The bundle is damaged, or is not a tar archive.");
}

function toEntry(header: Header, { size = 0, ...extension }: Extension, bytes: ByteReader): Entry {
  const path = (extension.path ?? header.path ?? "").replace(/(.)\/$/, "$1").replace(/^\.\//, "");
  if (header.type === "File" || header.type === "OldFile") {
    const executable = ((header.mode ?? 0) & 0o100) !== 0;
    return { kind: "file", path, executable, size, content: () => bytes.take(size) };
  }
  if (header.type === "Directory" && size === 0) return { kind: "folder", path };
  if (header.type === "SymbolicLink" && size === 0) {
    return { kind: "link", path, target: extension.linkpath ?? header.linkpath ?? "" };
  }
  throw invalidBundle(`${quoted(path)} is not a plain file, folder or symbolic link (tar type ${header.type}).`);
}

function isZero(bytes: Buffer): boolean {
  return bytes.equals(Buffer.alloc(bytes.length));
}

class ByteReader {
  readonly #chunks: AsyncIterator<Buffer>;
  #pending: Buffer = Buffer.alloc(0);

  constructor(chunks: AsyncIterator<Buffer>) {
    this.#chunks = chunks;
  }

  async *take(size: number): AsyncGenerator<Buffer> {
    for (let left = size; left > 0; ) {
      if (this.#pending.length === 0 && !(await this.#refill())) throw invalidBundle("The bundle is cut short.");
      const part = this.#pending.subarray(0, left);
      this.#pending = this.#pending.subarray(part.length);
      left -= part.length;
      yield part;
    }
  }

  read(size: number): Promise<Buffer> {
    return collect(this.take(size));
  }

  /** Reading on to the end also makes gzip check its trailer. */
  async expectOnlyZeros(): Promise<void> {
    do {
      if (!isZero(this.#pending)) throw invalidBundle("The bundle has data after the end of its archive.");
    } while (await this.#refill());
  }

  async #refill(): Promise<boolean> {
    const next = await this.#chunks.next();
    if (!next.done) this.#pending = next.value;
    return !next.done;
  }
}
