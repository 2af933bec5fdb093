import { Header } from "tar/header";
import { Pax } from "tar/pax";
import { BLOCK_BYTES, paddingOf } from "./tar-reader.ts";
import type { Entry } from "./types.ts";

const TYPES = { file: "File", folder: "Directory", link: "SymbolicLink" } as const;
/** What a plain tar header holds. */
const PLAIN_NAME = /^[ -~]{0,99}$/;

export function modeOf(entry: Entry): number {
  return entry.kind === "file" && !entry.executable ? 0o644 : 0o755;
}

/** Leaves out times and owners, so that the same files always give the same archive. */
export async function* writeTar(entries: AsyncIterable<Entry>): AsyncGenerator<Uint8Array> {
  for await (const entry of entries) {
    const size = entry.kind === "file" ? entry.size : 0;
    const names = { path: entry.path, linkpath: entry.kind === "link" ? entry.target : undefined };
    const fits = PLAIN_NAME.test(names.path) && PLAIN_NAME.test(names.linkpath ?? "");
    if (!fits) yield new Pax(names).encode();
    const block = Buffer.alloc(BLOCK_BYTES);
    const facts = { type: TYPES[entry.kind], mode: modeOf(entry), size, uid: 0, gid: 0, mtime: new Date(0) };
    new Header({ ...facts, ...(fits ? names : { path: "long", linkpath: names.linkpath && "long" }) }).encode(block);
    yield block;
    if (entry.kind === "file") yield* entry.content();
    if (paddingOf(size) > 0) yield Buffer.alloc(paddingOf(size));
  }
  yield Buffer.alloc(2 * BLOCK_BYTES);
}
