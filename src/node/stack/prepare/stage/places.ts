import { join } from "node:path";
import { bundlePathOf } from "../../../../bundle/stack-paths.ts";
import type { StackPaths } from "../../state/paths.ts";
import type { Release } from "../../state/release-record.ts";

export function bundleDir(paths: StackPaths, sha: string): string {
  return join(paths.bundles, sha);
}

/** The published file from which the one with this data key is seeded. */
export function seedSource(
  paths: StackPaths,
  { sha, manifest }: Pick<Release, "sha" | "manifest">,
  key: string,
): string {
  return join(bundleDir(paths, sha), bundlePathOf(manifest, key));
}
