import { basename, dirname, join, relative, resolve } from "node:path";
import ignore, { type Ignore } from "ignore";
import { decodeText } from "../core/decode.ts";
import type { Disk } from "../platform/disk.ts";
import { openRepository, type Repository, readGitFile } from "./git.ts";
import { isWithin } from "./paths.ts";

export const IGNORE_FILE = ".tugdignore";

/**
 * `left out` and `shipped`: the author said so in .tugdignore. `ignored`: only Git ignores it, which may be an
 * oversight.
 */
export type Verdict = "left out" | "shipped" | "ignored" | "plain";

/** What holds inside one folder. A list starts at its base, so that a deeper file overrules those above it. */
interface Level {
  readonly git: Ignore;
  readonly gitBase: string;
  readonly repository: Repository | undefined;
  /** From the file system's root. */
  readonly own: Ignore;
}

/** Git's ignore rules and a stack's .tugdignore files, which have the last word. Paths are absolute and real. */
export class IgnoreRules {
  readonly #disk: Disk;
  readonly #top: string;
  readonly #home: string;
  readonly #levels = new Map<string, Promise<Level>>();
  /** The `!` lines of .tugdignore, as far as they have no wildcard. */
  readonly #exceptions: string[] = [];

  /** `home` is the stack's folder, and `top` that of its work tree, or the same. */
  constructor(disk: Disk, top: string, home: string) {
    this.#disk = disk;
    this.#top = top;
    this.#home = home;
  }

  async verdict(path: string, isFolder: boolean): Promise<Verdict> {
    if (path === this.#top || path === this.#home) return "plain";
    const level = await this.#levelOf(dirname(path));
    const own = ownVerdict(level, path, isFolder);
    if (own) return own;
    return gitIgnores(level, path, isFolder) && (isFolder || !tracks(level, path)) ? "ignored" : "plain";
  }

  /** Whether Git tracks this file, or one in this folder. */
  async isTracked(path: string): Promise<boolean> {
    return path !== this.#top && tracks(await this.#levelOf(dirname(path)), path);
  }

  /** Whether something in an ignored folder may be packed all the same. */
  async hasExceptions(folder: string): Promise<boolean> {
    return (await this.isTracked(folder)) || this.#exceptions.some((path) => path.startsWith(`${folder}/`));
  }

  /** What the stack's own .tugdignore ships by name. A line with no folder in it means that name in any of them. */
  async shippedByName(): Promise<{ line: string; place: string; isAnywhere: boolean }[]> {
    const level = await this.#levelOf(this.#top);
    const named = [];
    for (const text of await this.#ownLines(this.#home)) {
      const line = /^!((?:\\.|[^\\*?[])+?) *$/.exec(text)?.[1];
      if (line === undefined) continue;
      const place = resolve(this.#home, `./${line.replace(/\\(.)/g, "$1")}`);
      // A later line may take it back.
      const isShipped = isWithin(place, this.#top) && ownVerdict(level, place, line.endsWith("/")) === "shipped";
      if (isShipped) named.push({ line, place, isAnywhere: !line.slice(0, -1).includes("/") });
    }
    return named;
  }

  #levelOf(folder: string): Promise<Level> {
    const level = this.#levels.get(folder) ?? this.#read(folder);
    this.#levels.set(folder, level);
    return level;
  }

  async #read(folder: string): Promise<Level> {
    let level = folder === this.#top ? await this.#first() : await this.#levelOf(dirname(folder));
    if (await this.#disk.stat(join(folder, ".git"))) {
      const repository = await openRepository(this.#disk, folder);
      level = { ...level, git: list(repository).add(repository.patterns), gitBase: folder, repository };
    } else if (folder === this.#home && gitIgnores(level, folder, true) && !tracks(level, folder)) {
      // A stack's folder that is ignored whole is a build's output, and no part of the repository.
      level = { ...level, git: list(), gitBase: folder, repository: undefined };
    }
    const inner = relative(level.gitBase, folder);
    const isShipped = inner !== "" && (await this.verdict(folder, true)) === "shipped";
    const git = [
      ...(isShipped ? [`!/${escaped(inner)}/`] : []),
      ...(await readGitFile(this.#disk, join(folder, ".gitignore"))).split("\n").flatMap((line) => rule(line, inner)),
    ];
    const own = folder !== this.#home && isWithin(folder, this.#home) ? await this.#ownRules(folder) : [];
    return {
      ...level,
      git: git.length > 0 ? list(level.repository).add(level.git).add(git) : level.git,
      own: own.length > 0 ? list().add(level.own).add(own) : level.own,
    };
  }

  /** The stack's own .tugdignore holds from the top, as its lines may start with `../`. */
  async #first(): Promise<Level> {
    const own = list().add(await this.#ownRules(this.#home));
    return { git: list(), gitBase: this.#top, repository: undefined, own };
  }

  async #ownLines(folder: string): Promise<string[]> {
    const file = join(folder, IGNORE_FILE);
    const content = (await this.#disk.stat(file))?.kind === "folder" ? undefined : await this.#disk.read(file);
    return decodeText(content ?? "").split("\n");
  }

  async #ownRules(folder: string): Promise<string[]> {
    const rules = (await this.#ownLines(folder)).flatMap((line) => {
      // People write a path as Compose has it, which in a .gitignore would match nothing.
      const [, negation = "", up = "", rest = ""] = /^(!?)((?:\.\.?\/)*)(.*)$/s.exec(line) ?? [];
      return rule(up ? `${negation}/${rest}` : line, resolve(folder, up).slice(1));
    });
    for (const line of rules.filter((text) => text.startsWith("!"))) {
      this.#exceptions.push((/^(?:\\.|[^*?[])*/.exec(line.slice(1))?.[0] ?? "").replace(/\\(.)/g, "$1"));
    }
    return rules;
  }
}

/** The line of a stack's .tugdignore that names this path. One with no folder in it names its like in all of them. */
export function ignoreLine(home: string, path: string, hasNamesakes: boolean): string {
  const line = escaped(relative(home, path));
  return line === escaped(basename(path)) && (hasNamesakes || /^[!#]/.test(line)) ? `/${line}` : line;
}

function list(repository?: Repository): Ignore {
  return ignore({ ignorecase: repository?.ignoresCase ?? false, allowRelativePaths: true });
}

function ownVerdict({ own }: Level, path: string, isFolder: boolean): Verdict | undefined {
  const { ignored, unignored } = own.test(path.slice(1) + (isFolder ? "/" : ""));
  return ignored ? "left out" : unignored ? "shipped" : undefined;
}

function gitIgnores({ git, gitBase }: Level, path: string, isFolder: boolean): boolean {
  return path !== gitBase && git.ignores(relative(gitBase, path) + (isFolder ? "/" : ""));
}

function tracks({ repository, gitBase }: Level, path: string): boolean {
  return repository?.tracked.has(relative(gitBase, path)) ?? false;
}

function escaped(path: string): string {
  return path.replace(/[\\*?[\]]| $/g, "\\$&");
}

/** Rewrites a line of a file in `folder` so that it means the same at the list's base. */
function rule(line: string, folder: string): string[] {
  if (line.trim() === "" || line.startsWith("#")) return [];
  if (folder === "") return [line];
  const negation = line.startsWith("!") ? "!" : "";
  const pattern = line.slice(negation.length);
  const anchored = pattern.trimEnd().slice(0, -1).includes("/");
  return [`${negation}/${escaped(folder)}/${anchored ? pattern.replace(/^\//, "") : `**/${pattern}`}`];
}
