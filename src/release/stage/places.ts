import { join } from "node:path";
import type { StackPaths } from "../../state/paths.ts";

export function bundleDir(paths: StackPaths, sha: string): string {
  return join(paths.bundles, sha);
}
