import { basename, dirname, join } from "node:path";
import ignore, { type Ignore } from "ignore";
import { decodeText } from "../core/text.ts";
import type { Disk } from "../system/disk.ts";

/** In each folder the later file has the last word, so `!name` in .tugdignore packs what Git ignores. */
const RULE_FILES = [".gitignore", ".tugdignore"];

/** The .gitignore and .tugdignore files of a folder and its subfolders, by Git's rules. */
export class IgnoreRules {
  readonly #disk: Disk;
  readonly #root: string;
  readonly #byFolder = new Map<string, Ignore>();

  constructor(disk: Disk, root: string) {
    this.#disk = disk;
    this.#root = root;
  }

  async ignores(path: string, isFolder: boolean): Promise<boolean> {
    if (basename(path) === ".git") return true;
    return (await this.#rulesIn(dirname(path))).ignores(isFolder ? `${path}/` : path);
  }

  /** One list from the root down, so that a deeper file overrules those above it, for a folder's content too. */
  async #rulesIn(folder: string): Promise<Ignore> {
    const known = this.#byFolder.get(folder);
    if (known) return known;
    const above = folder === "." ? undefined : await this.#rulesIn(dirname(folder));
    const own: string[] = [];
    for (const name of RULE_FILES) {
      const path = join(this.#root, folder, name);
      const content = (await this.#disk.stat(path))?.kind === "folder" ? undefined : await this.#disk.read(path);
      if (content)
        own.push(
          ...decodeText(content)
            .split("\n")
            .map((line) => fromRoot(line, folder)),
        );
    }
    const fresh = (): Ignore => ignore({ ignorecase: false, allowRelativePaths: true });
    const rules =
      above && own.length === 0
        ? above
        : fresh()
            .add(above ?? [])
            .add(own);
    this.#byFolder.set(folder, rules);
    return rules;
  }
}

/** Rewrites a subfolder's pattern so that it means the same at the root. */
function fromRoot(line: string, folder: string): string {
  if (folder === "." || line.trim() === "" || line.startsWith("#")) return line;
  const negation = line.startsWith("!") ? "!" : "";
  const pattern = line.slice(negation.length);
  const anchored = pattern.trimEnd().slice(0, -1).includes("/");
  return `${negation}/${folder.replace(/[\\*?[\]]/g, "\\$&")}/${anchored ? pattern.replace(/^\//, "") : `**/${pattern}`}`;
}
