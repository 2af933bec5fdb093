import { dirname, join, normalize, relative, resolve } from "node:path";
import ignore from "ignore";
import type { Disk } from "../../platform/disk.ts";
import { LIMITS, pastLimit } from "../limits.ts";
import { isPossiblePath, isWithin, MAX_LINKS } from "../paths.ts";

export interface Place {
  /** Absolute, and behind its links, unless one of them leaves the tree or stays behind. Nothing need be there. */
  readonly path: string;
  /** The links on the way to it. */
  readonly links: readonly string[];
}

/** The Git work tree around a stack's folder, or that folder alone. It notes how far up the stack's paths lead. */
export class SourceTree {
  readonly disk: Disk;
  readonly top: string;
  /** The stack's folder. */
  readonly home: string;
  readonly #staysBehind: (link: string) => Promise<boolean>;
  #reach: string;
  readonly #followed = new Map<string, Promise<Place | undefined>>();

  /** `staysBehind` tells the links that are not packed on purpose, so that nothing is used through them. */
  constructor(disk: Disk, top: string, home: string, staysBehind = async (_link: string) => false) {
    this.#staysBehind = staysBehind;
    this.disk = disk;
    this.top = top;
    this.home = home;
    this.#reach = home;
  }

  /** The innermost folder that no path so far has left. It becomes the bundle's root. */
  get reach(): string {
    return this.#reach;
  }

  /** `undefined` for a path on the host, a URL, or one that leaves the tree: a node judges those. */
  async locate(base: string, text: string): Promise<Place | undefined> {
    if (/^([/~]|[\w+.-]+:\/\/)/.test(text) || !isPossiblePath(`${base}/${text}`)) return undefined;
    const turn = resolve(base, /^(\.\.(\/|$))*/.exec(normalize(text))?.[0] ?? "");
    const place = isWithin(turn, this.top) ? await this.follow(resolve(base, text)) : undefined;
    if (place) this.#widen(turn);
    return place;
  }

  /** Where a path in the tree leads, as the kernel follows it. */
  follow(path: string): Promise<Place | undefined> {
    const place = this.#followed.get(path) ?? this.#follow(path);
    this.#followed.set(path, place);
    return place;
  }

  /** The places that a path with `*`, `?` or `[…]` stands for. */
  async expand(base: string, pattern: string): Promise<Place[]> {
    let texts = ["."];
    for (const part of pattern.split("/")) {
      const next: string[] = [];
      for (const text of texts) {
        const names = /[*?[]/.test(part) ? await this.#matching(base, text, part) : [part];
        for (const name of names) next.push(join(text, name));
      }
      if (next.length > LIMITS.entries) throw pastLimit(`${LIMITS.entries} files, folders and links`);
      texts = next;
    }
    const places: Place[] = [];
    for (const text of texts) places.push(...[(await this.locate(base, text)) ?? []].flat());
    return places;
  }

  async #matching(base: string, text: string, part: string): Promise<string[]> {
    const folder = await this.locate(base, text);
    if (!folder || (await this.disk.stat(folder.path))?.kind !== "folder") return [];
    const pattern = ignore({ ignorecase: false, allowRelativePaths: true }).add(`/${part}`);
    return (await this.disk.list(folder.path)).filter((name) => pattern.ignores(name));
  }

  async #follow(path: string): Promise<Place | undefined> {
    if (!isWithin(path, this.top)) return undefined;
    const ahead = relative(this.top, path).split("/").reverse();
    const links: string[] = [];
    const turns: string[] = [];
    let at = this.top;
    for (let part = ahead.pop(); part !== undefined; part = ahead.pop()) {
      const next = join(at, part);
      if (!isWithin(next, this.top) || !isPossiblePath(next)) return { path, links };
      if (part === "..") turns.push(next);
      // A folder that this user may not enter hides no link that could be packed.
      const info = await this.disk.stat(next).catch(() => undefined);
      const target = info?.kind === "link" ? await this.disk.readLink(next) : undefined;
      if (target === undefined) at = next;
      else if (links.push(next) > MAX_LINKS || target.startsWith("/") || (await this.#staysBehind(next)))
        return { path, links };
      else ahead.push(...target.split("/").reverse());
    }
    for (const folder of [...turns, at]) this.#widen(folder);
    return { path: at, links };
  }

  #widen(path: string): void {
    while (!isWithin(path, this.#reach)) this.#reach = dirname(this.#reach);
  }
}
