import { basename, dirname, join, relative } from "node:path";
import { decodeText } from "../core/decode.ts";
import { errnoOf } from "../core/failure.ts";
import { TEMPLATE_FILES } from "./env-template.ts";
import { isLfsPointer, isLitter, isNamedPrivate, isSettings, readsPrivate } from "./file-kinds.ts";
import { entryAt } from "./folder.ts";
import { submodulesIn } from "./git.ts";
import { IGNORE_FILE, type IgnoreRules, ignoreLine, type Verdict } from "./ignore-rules.ts";
import { invalidBundle, LIMITS, pastLimit } from "./limits.ts";
import { MANIFEST_FILE } from "./manifest.ts";
import type { Unpacked } from "./not-packed.ts";
import { isPossiblePath, isWithin } from "./paths.ts";
import { KEY_FILE_HEADING, SIGNATURE_FILE } from "./signature.ts";
import { isAbove } from "./stack-paths.ts";
import type { Entry } from "./types.ts";
import type { SourceTree } from "./uses/source-tree.ts";
import type { Use } from "./uses/uses.ts";

/** What `tugd pack` calls its output by default. An earlier one in the folder must not change the next sha. */
export const BUNDLE_SUFFIX = ".tugd.tgz";
/** Where `tugd init` puts the secrets that it takes out of env files. */
export const SECRETS_FILE = "tugd.secrets.json";
/** Files of these sizes are read to see what they are. Git LFS sets the limit for its pointers. */
const LOOKED_AT_BYTES = { used: { least: 100, most: 1024 }, unused: { least: 1, most: 64 * 1024 } };

/** All paths are absolute and real. */
export interface SelectionRequest {
  readonly tree: SourceTree;
  readonly rules: IgnoreRules;
  readonly uses: readonly Use[];
  /** Packed even when they are ignored: the template, and the links to it. */
  readonly always: readonly string[];
  readonly never: readonly string[];
  readonly data: readonly string[];
}

export interface Selection {
  /** The bundle's root: the stack's folder, or one above it. */
  readonly bundleRoot: string;
  /** With their paths from there, each folder before what it holds. */
  readonly entries: readonly Entry[];
  readonly unpacked: readonly Unpacked[];
  /** What is used and not packed, on purpose or not. */
  readonly omitted: readonly string[];
  readonly warnings: readonly string[];
}

/** What a folder passes on to its content. */
interface Within {
  readonly uses: readonly Use[];
  readonly isIgnored: boolean;
  /** Beneath a folder that .tugdignore names with `!`. */
  readonly isShipped: boolean;
}

/** What a stack gives to its bundle: its own folder, and what it uses of the work tree around it. */
export async function selectFiles(request: SelectionRequest): Promise<Selection> {
  const { tree } = request;
  const walk = new Walk(request);
  await walk.enter(tree.top, { uses: walk.usesAt(tree.top), isIgnored: false, isShipped: false });
  const bundleRoot = tree.reach;
  const entries = walk.entries
    .filter(({ path }) => !isWithin(bundleRoot, path))
    .map((entry) => ({ ...entry, path: relative(bundleRoot, entry.path) }));
  const taken = entries.find(({ path }) => path === MANIFEST_FILE || path === SIGNATURE_FILE);
  if (taken) {
    const path = relative(tree.home, join(bundleRoot, taken.path));
    throw invalidBundle(`The folder has a ${path}, a name that tugd needs.`, "Move it, or name it in .tugdignore.");
  }
  const unpacked = [...walk.unpacked(), ...(await absentFiles(request, entries))];
  return { bundleRoot, entries, unpacked, omitted: walk.omitted, warnings: walk.warnings };
}

/**
 * Files that a `!` line of .tugdignore ships and that are missing, as in a fresh clone. Packing must not go on without
 * them.
 */
async function absentFiles({ tree, rules }: SelectionRequest, entries: readonly Entry[]): Promise<Unpacked[]> {
  const names = new Set(entries.map(({ path }) => basename(path)));
  const absent: Unpacked[] = [];
  for (const { line, place, isAnywhere } of await rules.shippedByName()) {
    if ((isAnywhere && names.has(basename(place))) || (isPossiblePath(place) && (await tree.disk.stat(place))))
      continue;
    absent.push({ place, line, why: "absent", by: `shipped by ${IGNORE_FILE}`, isNeeded: true, isWritable: false });
  }
  return absent;
}

class Walk {
  readonly entries: Entry[] = [];
  readonly omitted: string[] = [];
  readonly warnings: string[] = [];
  readonly #request: SelectionRequest;
  readonly #unpacked: Omit<Unpacked, "line">[] = [];
  readonly #uses = new Map<string, Use[]>();
  /** The folders above what is used, each with one of those uses. */
  readonly #onTheWay = new Map<string, Use | undefined>();
  readonly #submodules = new Set<string>();
  readonly #namesBelow = new Set<string>();

  constructor(request: SelectionRequest) {
    this.#request = request;
    const note = (path: string, use?: Use): void => {
      for (let at = dirname(path); at !== "/"; at = dirname(at)) this.#onTheWay.set(at, this.#onTheWay.get(at) ?? use);
    };
    for (const path of [request.tree.home, ...request.always]) note(path);
    for (const use of request.uses) {
      for (const path of [use.path, ...use.links]) {
        const known = this.#uses.get(path) ?? [];
        if (known.some(({ role, excludes }) => role === use.role && excludes === use.excludes)) continue;
        this.#uses.set(path, [...known, use]);
        note(path, use);
      }
    }
  }

  usesAt(path: string): readonly Use[] {
    return this.#uses.get(path) ?? [];
  }

  unpacked(): Unpacked[] {
    const { home } = this.#request.tree;
    return this.#unpacked.map((file) => {
      return { ...file, line: ignoreLine(home, file.place, this.#namesBelow.has(basename(file.place))) };
    });
  }

  async enter(folder: string, within: Within): Promise<void> {
    const { tree, always } = this.#request;
    const names = await tree.disk.list(folder);
    if (names.includes(".gitmodules"))
      for (const path of await submodulesIn(tree.disk, folder)) this.#submodules.add(path);
    for (const name of names) {
      const path = join(folder, name);
      const uses = [...within.uses, ...this.usesAt(path)].filter(({ excludes }) => !excludes?.(path, true));
      const isWanted =
        isWithin(path, tree.home) || uses.length > 0 || this.#onTheWay.has(path) || always.includes(path);
      if (!isWanted || this.#isNeverPacked(path)) continue;
      if (folder !== tree.home) this.#namesBelow.add(name);
      const entry = await entryAt(tree.disk, path, path);
      if (entry) await this.#visit(entry, { ...within, uses });
      else if ((await this.#request.rules.verdict(path, false)) === "plain") {
        this.warnings.push(
          `${this.#shown(path)} was left out: it is a socket, a pipe or a device, or its name is not UTF-8.`,
        );
      }
    }
  }

  #isNeverPacked(path: string): boolean {
    const { never, always, tree } = this.#request;
    const name = basename(path);
    if (name === ".git" || name === SECRETS_FILE || name.endsWith(BUNDLE_SUFFIX) || isAbove(name)) return true;
    // A node reads only one of `.env` and `.env.template`. The other is an example, or holds a developer's secrets.
    const isTemplate = dirname(path) === tree.home && TEMPLATE_FILES.includes(name);
    return never.includes(path) || (isTemplate && always.length > 0 && !always.includes(path));
  }

  async #visit(entry: Entry, within: Within): Promise<void> {
    const { rules, always, data } = this.#request;
    const { path } = entry;
    if (data.includes(path)) return this.#skipData(path);
    if (always.includes(path)) return this.#add(entry);
    const uses = within.uses.filter(({ excludes }) => !excludes?.(path));
    const need = uses.find((use) => needs(use, entry, within));
    let verdict = await rules.verdict(path, entry.kind === "folder");
    if (verdict === "ignored" && within.isShipped && need) verdict = "shipped";
    if (verdict === "left out" && !always.some((kept) => isWithin(kept, path))) return void this.omitted.push(path);
    if (entry.kind === "folder") return this.#visitFolder(entry, { within, uses, need, verdict });
    if (verdict === "ignored") return this.#noteIgnored(path, uses, need);
    const isWanted = uses.length > 0 || isWithin(path, this.#request.tree.home);
    if (isWanted && (entry.kind === "link" || (await this.#admits(entry, uses[0], verdict)))) await this.#add(entry);
  }

  async #visitFolder(
    entry: Entry,
    found: { within: Within; uses: Use[]; need: Use | undefined; verdict: Verdict },
  ): Promise<void> {
    const { tree, rules } = this.#request;
    const { within, uses, need, verdict } = found;
    const { path } = entry;
    const isIgnored = verdict === "ignored";
    const user = uses[0] ?? this.#onTheWay.get(path);
    if (user && this.#submodules.has(path) && (await tree.disk.list(path)).every((name) => name === ".git")) {
      return this.#note(path, "empty submodule", user);
    }
    const leadsFurther = this.#onTheWay.has(path) && (!need || isWithin(tree.home, path));
    if (isIgnored && !leadsFurther && !(await rules.hasExceptions(path))) {
      if (!uses.some(isMount) && !need) return;
      if (await this.#holdsFiles(path)) return this.#noteIgnored(path, uses, need);
      // An empty folder holds no secrets, so it is packed, unless it is a mount's source: the node creates those.
      if (need && !(need.target && need.path === path)) await this.#add(entry);
      return;
    }
    const count = this.entries.length;
    await this.#add(entry);
    await this.enter(path, { uses: within.uses, isIgnored, isShipped: within.isShipped || verdict === "shipped" });
    const isWanted = path === tree.home || (!isIgnored && (uses.length > 0 || isWithin(path, tree.home)));
    if (!isWanted && this.entries.length === count + 1) this.entries.pop();
  }

  async #admits(
    { path, size }: Extract<Entry, { kind: "file" }>,
    use: Use | undefined,
    verdict: Verdict,
  ): Promise<boolean> {
    const mayBePrivate = !use && verdict !== "shipped";
    if (mayBePrivate && isNamedPrivate(path)) return false;
    const { least, most } = mayBePrivate ? LOOKED_AT_BYTES.unused : LOOKED_AT_BYTES.used;
    const text = size < least || size > most ? "" : decodeText((await this.#request.tree.disk.read(path)) ?? "");
    if (text.startsWith(KEY_FILE_HEADING)) {
      this.warnings.push(`${this.#shown(path)} is a signing key and was left out. Keep it outside the stack's folder.`);
      return false;
    }
    if (use && isLfsPointer(text)) this.#note(path, "LFS pointer", use);
    return !mayBePrivate || this.#isSettingsFile(path) || !readsPrivate(text);
  }

  #isSettingsFile(path: string): boolean {
    return /^tugd\.ya?ml$/.test(this.#shown(path));
  }

  async #add(entry: Entry): Promise<void> {
    // Even a link that nothing uses must not lead out of the bundle.
    if (entry.kind === "link") await this.#request.tree.follow(entry.path);
    if (this.entries.push(entry) > LIMITS.entries) throw pastLimit(`${LIMITS.entries} files, folders and links`);
  }

  /** Containers find `data` on the node, but Compose and the builder read only the bundle. */
  async #skipData(place: string): Promise<void> {
    const { uses, tree, rules } = this.#request;
    this.omitted.push(place);
    const opened = uses.filter(({ role, path }) => (role === "env" || role === "opened") && isWithin(path, place));
    for (const [path, use] of new Map(opened.map((each) => [each.path, each]))) {
      const isThere = await tree.disk.stat(path);
      if (isThere && (await rules.verdict(path, false)) !== "left out") this.#note(path, "under data", use);
    }
  }

  #noteIgnored(place: string, uses: readonly Use[], need: Use | undefined): void {
    const use = need ?? uses.find(isMount);
    if (use && !(isLitter(place) && !need)) this.#note(place, "ignored", use, need !== undefined);
  }

  #note(place: string, why: Unpacked["why"], { by, role }: Use, isNeeded = true): void {
    this.omitted.push(place);
    this.#unpacked.push({ place, why, by, isNeeded, isWritable: role === "writable" });
  }

  async #holdsFiles(folder: string): Promise<boolean> {
    const { disk } = this.#request.tree;
    try {
      for (const path of (await disk.list(folder))
        .filter((name) => !isLitter(name))
        .map((name) => join(folder, name))) {
        if ((await disk.stat(path))?.kind !== "folder" || (await this.#holdsFiles(path))) return true;
      }
      return false;
    } catch (error) {
      if (errnoOf(error) === "EACCES") return true;
      throw error;
    }
  }

  #shown(path: string): string {
    return relative(this.#request.tree.home, path);
  }
}

function isMount({ role }: Use): boolean {
  return role === "writable" || role === "read-only";
}

/** Whether the project would be another one without this entry, which is the use's own path or lies beneath it. */
function needs({ role, path, links }: Use, entry: Entry, { isIgnored }: Within): boolean {
  if (role === "possible") return false;
  if (entry.path === path || links.includes(entry.path)) return true;
  if (entry.path.slice(path.length).split("/").some(isLitter)) return false;
  // What else is ignored there tends to be what a container or a local build wrote.
  if (role === "writable" || role === "copied") return entry.kind === "file" && !isIgnored && isSettings(entry.path);
  return role === "read-only";
}
