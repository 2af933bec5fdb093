import { join } from "node:path";
import { packFolder } from "../../src/bundle/pack.ts";
import { type Files, tempDir } from "../lab/files.ts";
import { bundleOf, failureOf } from "./archives.ts";

export const composeOf = (app: object, rest = {}) =>
  JSON.stringify({ services: { app: { image: "app", ...app } }, ...rest });

/** A work tree with no history, which needs no Git to make. */
export const workTree = (files: Files) => tempDir({ ".git/HEAD": "ref: refs/heads/main\n", ...files });

/** The files and links of a folder's bundle, less those that steer packing. */
export async function packedFiles(dir: string, options = {}) {
  const { bundle } = await bundleOf(dir, { stack: "shop", ...options });
  return bundle.files
    .filter(({ kind, path }) => kind !== "folder" && !/(^|\/)(compose\.yaml|tugd\.yaml|\.(git|tugd)ignore)$/.test(path))
    .map(({ path }) => path);
}

export const refusalOf = (dir: string, options = {}) =>
  failureOf(packFolder(dir, { stack: "shop", outFile: join(tempDir(), "b.tgz"), ...options }));

/** The paths that FILE_NOT_PACKED lists. */
export async function notPackedIn(dir: string, options = {}) {
  const failure = await refusalOf(dir, options);
  if (failure && failure.code !== "FILE_NOT_PACKED") throw failure;
  return [...(failure?.message ?? "").matchAll(/^ {2}(.+?) \(/gm)].map(([, path]) => path);
}
