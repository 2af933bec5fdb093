import { dirname, join } from "node:path";
import { Failure } from "../core/failure.ts";
import { shortSha } from "../core/text.ts";
import type { Disk } from "../platform/disk.ts";
import { readFolder } from "./folder.ts";
import { gunzip } from "./gzip.ts";
import { invalidBundle } from "./limits.ts";
import { linksOf } from "./listing.ts";
import { quoted } from "./paths.ts";
import { readTar } from "./tar-reader.ts";
import type { VerifiedBundle } from "./types.ts";
import { type Contents, discard, verifyEntries } from "./verify.ts";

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
