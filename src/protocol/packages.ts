import { z } from "zod";

const digest = z.string().regex(/^[0-9a-f]{64}$/);
/** It becomes part of a folder's name, and of a script that root runs. */
const version = z.string().regex(/^\d{1,9}\.\d{1,9}\.\d{1,9}([-+][0-9A-Za-z.+-]{1,40})?$/);

export const MANIFEST_FILE = "manifest.json";
export const MAX_PACKAGE_BYTES = 128 * 2 ** 20;

/** What `npm run dist` says of a package, in its `manifest.json`. */
export const packageManifestSchema = z.object({
  version,
  arch: z.enum(["x64", "arm64"]),
  /** The version of its runtime. */
  node: version,
  /** A digest of its files, which does not depend on how they are packed. */
  build: digest,
});
export type PackageManifest = z.infer<typeof packageManifestSchema>;

/** A package in the hub's store. `sha256` and `size` are the archive's. */
export const packageSchema = packageManifestSchema.extend({ sha256: digest, size: z.number() });
export type Package = z.infer<typeof packageSchema>;

/** The name of a package's folder on a host. */
export function folderName({ version, build }: Pick<PackageManifest, "version" | "build">): string {
  return `${version}-${build.slice(0, 12)}`;
}
