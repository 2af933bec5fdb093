import { dirname, join, relative } from "node:path";
import { someOf } from "../core/text.ts";
import type { Disk } from "../system/disk.ts";
import { IgnoreRules } from "./ignore-rules.ts";

/**
 * Warns of packed files that Git ignores by a rule above the stack's folder: they tend to be keys.
 * They are not left out, for a folder's sha must not depend on where it lies.
 */
export async function outerIgnoreWarnings(disk: Disk, root: string, files: readonly string[]): Promise<string[]> {
  // What lies above the folder need not be readable.
  const ignored = await ignoredFromAbove(disk, root, files).catch(() => []);
  if (ignored.length === 0) return [];
  return [
    `Packed, although a .gitignore above the stack's folder names them: ${someOf(ignored)}. Name them in .tugdignore, or with \`!\` to keep them.`,
  ];
}

async function ignoredFromAbove(disk: Disk, root: string, files: readonly string[]): Promise<string[]> {
  let top = root;
  while (!(await disk.stat(join(top, ".git")))) {
    if (top === dirname(top)) return [];
    top = dirname(top);
  }
  const rules = new IgnoreRules(disk, top);
  const prefix = relative(top, root);
  // A folder that is ignored whole is a build's output.
  if (prefix === "" || (await rules.ignores(prefix, true))) return [];
  const ignored: string[] = [];
  for (const path of files) if (await rules.ignores(join(prefix, path), false)) ignored.push(path);
  return ignored;
}
