import { basename, dirname, resolve } from "node:path";
import { remembering } from "../kernel/platform.ts";
import { type Machine, wallMs } from "../kernel/process.ts";

export interface Inode {
  readonly kind: "file" | "folder" | "link";
  mode: number;
  uid: number;
  gid: number;
  modifiedMs: number;
  readonly bornMs: number;
  readonly inode: number;
  /** A file's content, or a link's target. */
  data: Buffer;
  readonly children: Map<string, Inode> | undefined;
}

const EMPTY = Buffer.alloc(0);

const partsOf = remembering((path) => path.split("/"));

export function errno(code: string, path: string) {
  return Object.assign(new Error(`${code}: '${path}'`), { code, path, syscall: "open" });
}

/**
 * A journalling file system in memory. Changes to names reach the disk in order, and any sync takes all of them there.
 * A file's content gets there only by a sync of that file.
 */
export class FileSystem {
  full = false;
  /** Something at or beneath this path is new. */
  onChange: (path: string) => void = () => {};
  /** Rises whenever a name goes or is given to another file. */
  removals = 0;
  readonly #root: Inode;
  #inodes = 0;
  #undo: (() => void)[] = [];
  /** What the disk has of each file that was written since its last sync. */
  readonly #unsynced = new Map<Inode, Buffer>();

  constructor(private readonly machine: Machine) {
    this.#root = this.#inode("folder", 0o755);
  }

  /** The path with its links resolved, and what is there. */
  locate(path: string, follow = true): [string, Inode | undefined] {
    const parts = partsOf(path);
    let inode: Inode | undefined = this.#root;
    for (let at = 1; at < parts.length && inode; at++) {
      if (parts[at]) inode = inode.children?.get(parts[at]);
      if (inode?.kind === "link" && (follow || at < parts.length - 1)) {
        return this.locate(resolve(parts.slice(0, at).join("/"), `${inode.data}`, ...parts.slice(at + 1)), follow);
      }
    }
    return [path, inode];
  }

  find(path: string, follow = true) {
    return this.locate(path, follow)[1];
  }

  require(path: string, follow = true) {
    const inode = this.find(path, follow);
    if (!inode) throw errno("ENOENT", path);
    return inode;
  }

  text(path: string) {
    return this.find(path)?.data.toString();
  }

  json(path: string) {
    return JSON.parse(this.text(path) ?? "null");
  }

  list(path: string) {
    return [...(this.find(path)?.children?.keys() ?? [])].sort();
  }

  *walk(path: string, inode = this.find(path, false)): Generator<[string, Inode]> {
    if (inode?.kind === "file") yield [path, inode];
    for (const [name, child] of inode?.children ?? []) yield* this.walk(`${path}/${name}`, child);
  }

  create(path: string, kind: Inode["kind"], mode: number, data?: Buffer) {
    const inode = this.#inode(kind, mode);
    if (kind === "link") inode.data = data ?? EMPTY;
    this.link(path, inode);
    if (kind === "file" && data) this.fill(path, data);
  }

  makeFolders(path: string, mode: number) {
    if (this.find(path)?.kind === "folder") return;
    this.makeFolders(dirname(path), mode);
    this.create(path, "folder", mode);
  }

  link(path: string, inode: Inode) {
    if (this.find(path, false)) throw errno("EEXIST", path);
    if (this.full) throw errno("ENOSPC", path);
    this.#undo.push(this.#name(path, inode));
    this.onChange(path);
  }

  fill(path: string, data: Buffer) {
    if (this.full) throw errno("ENOSPC", path);
    const inode = this.require(path);
    if (!this.#unsynced.has(inode)) this.#unsynced.set(inode, inode.data);
    inode.data = data;
    inode.modifiedMs = wallMs(this.machine);
    this.onChange(path);
  }

  rename(from: string, to: string) {
    const inode = this.require(from, false);
    if (this.find(to, false)?.children?.size) throw errno("ENOTEMPTY", to);
    const undo = [this.#name(to, inode), this.#name(from, undefined)];
    this.#undo.push(() => {
      for (const step of undo) step();
    });
    this.onChange(to);
  }

  /** One name at a time, as `rm -r` does, with `between` after each. */
  remove(path: string, between = () => {}) {
    const inode = this.find(path, false);
    if (!inode) return;
    for (const name of [...(inode.children?.keys() ?? [])]) {
      this.remove(`${path}/${name}`, between);
      between();
    }
    this.#undo.push(this.#name(path, undefined));
  }

  sync(path: string) {
    this.#unsynced.delete(this.require(path));
    this.#undo = [];
  }

  /** Writes a file as a careful program does. */
  store(path: string, text: string) {
    this.makeFolders(dirname(path), 0o755);
    if (!this.find(path)) this.create(path, "file", 0o644);
    this.fill(path, Buffer.from(text));
    this.sync(path);
  }

  cutPower() {
    const { world } = this.machine;
    const lost = this.#undo.slice(world.random.between(0, this.#undo.length));
    for (const undo of lost.reverse()) undo();
    world.count("fault: unsynced name lost", lost.length);
    for (const [inode, data] of this.#unsynced) {
      if (world.random.chance(0.3)) continue;
      inode.data = data;
      world.count("fault: unsynced content lost");
    }
    this.#undo = [];
    this.#unsynced.clear();
    this.removals++;
  }

  /** Gives the function that undoes it. */
  #name(path: string, inode: Inode | undefined) {
    const folder = this.require(dirname(path));
    const { children } = folder;
    if (!children) throw errno("ENOTDIR", path);
    const name = basename(path);
    const set = (to: Inode | undefined) => void (to ? children.set(name, to) : children.delete(name));
    const before = children.get(name);
    if (before) this.removals++;
    set(inode);
    folder.modifiedMs = wallMs(this.machine);
    return () => set(before);
  }

  #inode(kind: Inode["kind"], mode: number): Inode {
    const children = kind === "folder" ? new Map() : undefined;
    const now = wallMs(this.machine);
    return { kind, mode, uid: 0, gid: 0, modifiedMs: now, bornMs: now, inode: ++this.#inodes, data: EMPTY, children };
  }
}
