import { basename, dirname } from "node:path";
import { type Content, type Disk, TEMP_SUFFIX } from "../../../src/platform/disk.ts";
import { remembering } from "../kernel/platform.ts";
import type { Process } from "../kernel/process.ts";
import { errno, type FileSystem } from "./file-system.ts";

const WRITE_MS = 4;
const USED_BYTES = 2 ** 34;
const FREE_BYTES = 2 ** 36;

export async function bytesOf(content: Content) {
  if (typeof content === "string" || content instanceof Uint8Array) return Buffer.from(content);
  const chunks = [];
  for await (const chunk of content) chunks.push(chunk);
  return Buffer.concat(chunks);
}

/** The same for every stack, release and rollout, so that it names a place in the code. */
const kindOf = remembering((path) =>
  path
    .replace(/^.*?\/tugd\/?(stacks\/[^/]+)?/, (_, stack) => (stack ? "STACK" : ""))
    .replace(/\/(releases|bundles|files|kept|snapshots|receipts|bundle|check|render)\/.+/, "/$1/*")
    .replace(/\/\.[^/]+\.tugd-tmp$/, "/TEMP")
    .replace(/\b[0-9a-f]{8}[0-9a-f-]*/, "*"),
);

/** One process's calls to a file system, in the steps that `systemDisk` takes. It can crash between any two. */
export function diskOf(process: Process, files: FileSystem, crash: () => void): Disk {
  const { world } = process;
  const change = (verb: string, path: string, effect: (mayCrash: (when: string) => void) => void) =>
    process.soon(WRITE_MS, () => {
      const site = `${verb} ${kindOf(path)}`;
      const mayCrash = (when: string) => {
        if (!world.crashesAt(`${when} ${site}`)) return;
        crash();
        throw new Error("crashed");
      };
      mayCrash("before");
      try {
        effect(mayCrash);
      } catch (error) {
        if (error.code === "ENOSPC") world.count("fault: write refused by a full disk");
        throw error;
      }
      mayCrash("after");
    });
  const read = (path: string) => {
    const inode = files.find(path);
    if (inode?.kind === "folder") throw errno("EISDIR", path);
    return inode?.data;
  };

  return {
    read: (path) => process.now(() => read(path)),
    async *stream(path) {
      yield await process.now(() => files.require(path).data);
    },
    stat: (path) =>
      process.now(() => {
        const inode = files.find(path, false);
        if (!inode) return undefined;
        const { kind, mode, uid, gid, modifiedMs, bornMs, data } = inode;
        return { kind, mode, uid, gid, modifiedMs, bornMs, inode: inode.inode, device: 1, size: data.length };
      }),
    list: (path) => process.now(() => files.list(path)),
    readLink: (path) =>
      process.now(() => {
        const inode = files.find(path, false);
        return inode?.kind === "link" ? `${inode.data}` : undefined;
      }),
    realPath: (path) => process.now(() => (files.find(path) ? files.locate(path)[0] : undefined)),
    space: () => process.now(() => ({ usedBytes: USED_BYTES, freeBytes: files.full ? 0 : FREE_BYTES })),
    async write(path, content, mode = 0o600) {
      const bytes = await bytesOf(content);
      const temp = `${dirname(path)}/.${basename(path)}.${world.random.between(0, 2 ** 30)}${TEMP_SUFFIX}`;
      await change("write", path, (mayCrash) => {
        files.create(temp, "file", mode, bytes);
        files.sync(temp);
        mayCrash("within");
        files.rename(temp, path);
        mayCrash("late in");
        files.sync(dirname(path));
      });
    },
    async create(path, content, mode) {
      const bytes = await bytesOf(content);
      await change("create", path, () => files.create(path, "file", mode, bytes));
    },
    append: (path, text) =>
      process.now(() => {
        if (!files.find(path)) files.create(path, "file", 0o600);
        files.fill(path, Buffer.concat([files.require(path).data, Buffer.from(text)]));
      }),
    makeFolder: (path, mode = 0o700) =>
      files.find(path)?.kind === "folder"
        ? process.now(() => {})
        : change("make", path, () => files.makeFolders(path, mode)),
    symlink: (target, path) => change("link", path, () => files.create(path, "link", 0o777, Buffer.from(target))),
    hardLink: (existing, path) => change("link", path, () => files.link(path, files.require(existing, false))),
    rename: (from, to) =>
      change("rename", to, (mayCrash) => {
        files.rename(from, to);
        mayCrash("within");
        files.sync(dirname(to));
      }),
    remove: (path) =>
      files.find(path, false)
        ? change("remove", path, (mayCrash) => files.remove(path, () => mayCrash("within")))
        : process.now(() => {}),
    chmod: (path, mode) => change("chmod", path, () => void Object.assign(files.require(path), { mode })),
    chown: (path, uid, gid) =>
      change("chown", path, () => void Object.assign(files.require(path, false), { uid, gid })),
    sync: (path) => change("sync", path, () => files.sync(path)),
  };
}
