import { join } from "node:path";
import { packFolder } from "../../src/bundle/pack.ts";
import { unpackBundle } from "../../src/bundle/unpack.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { tempDir } from "../lab/index.ts";

export * from "./tars.ts";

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
