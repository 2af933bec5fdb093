import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { trackedDir } from "./track.mjs";

export type Files = Record<string, string | Uint8Array | { content: string | Uint8Array; mode: number }>;

/** Writes files with their folders, and gives `dir` back. A path that ends in a slash is an empty folder. */
export function writeFiles(dir: string, files: Files): string {
  for (const [path, file] of Object.entries(files)) {
    const target = join(dir, path);
    mkdirSync(path.endsWith("/") ? target : dirname(target), { recursive: true });
    if (path.endsWith("/")) continue;
    const hasMode = typeof file === "object" && "mode" in file;
    writeFileSync(target, hasMode ? file.content : file);
    if (hasMode) chmodSync(target, file.mode);
  }
  return dir;
}

/** A new folder that is removed when the test file ends. */
export function tempDir(files: Files = {}): string {
  return writeFiles(trackedDir().dir, files);
}
