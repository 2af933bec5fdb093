import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { Header } from "tar/header";
import { inspectBundle } from "../../src/bundle/inspect.ts";
import { packFolder } from "../../src/bundle/pack.ts";
import { unpackBundle } from "../../src/bundle/unpack.ts";
import { systemDisk } from "../../src/system/disk.ts";
import { tempDir } from "../lab/index.ts";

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

/** Packs a folder and unpacks it again, as a publish and a node do. */
export async function bundleOf(dir, options = {}) {
  const work = tempDir();
  const packed = await packFolder(dir, { outFile: join(work, "bundle.tgz"), ...options });
  const place = { sha: packed.sha, dir: join(work, "bundle") };
  const bundle = await unpackBundle(systemDisk, systemDisk.stream(packed.file), place);
  return { ...packed, bundle, paths: bundle.files.map(({ path }) => path) };
}

export const failureOf = (work) =>
  Promise.resolve()
    .then(() => (typeof work === "function" ? work() : work))
    .then(
      () => undefined,
      (error) => error,
    );
