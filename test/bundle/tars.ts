import { gzipSync } from "node:zlib";
import { Header } from "tar/header";
import { inspectBundle } from "../../src/bundle/unpack.ts";

// Apart from archives.ts, because the fuzzers run without the lab and vitest.

export const COMPOSE = "services:\n  app:\n    image: demo/app:1\n";
export const manifest = (fields = {}) => ({
  path: "bundle.json",
  content: JSON.stringify({ format: 1, renderer: "compose", stack: "shop", ...fields }),
});

/** A tar archive with whatever members a test wants, right or wrong. */
export function tarOf(members) {
  const blocks = members.flatMap(({ content = "", ...fields }) => {
    const [block, body] = [Buffer.alloc(512), Buffer.from(content)];
    new Header({ type: "File", mode: 0o644, size: body.length, mtime: new Date(0), ...fields }).encode(block);
    return [block, body, Buffer.alloc((512 - (body.length % 512)) % 512)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

export const archiveOf = (members) => gzipSync(tarOf(members));

export async function* chunksOf(bytes, size = 4096) {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}

export const inspect = (bytes) => inspectBundle(chunksOf(bytes));
