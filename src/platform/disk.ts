import { randomBytes } from "node:crypto";
import {
  close,
  createReadStream,
  fchmodSync,
  promises as fs,
  fsync,
  lstatSync,
  open,
  readdirSync,
  readFileSync,
  readlinkSync,
  rename as renameFile,
  statfs,
  statSync,
  writeFile,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { errnoOf } from "../core/failure.ts";

export interface FileInfo {
  readonly kind: "file" | "folder" | "link" | "other";
  readonly mode: number;
  readonly size: number;
  readonly uid: number;
  readonly gid: number;
  readonly modifiedMs: number;
  /** 0 on a file system that does not record it. */
  readonly bornMs: number;
  readonly inode: number;
  /** The file system that it is on. The number can change at a reboot. */
  readonly device: number;
}

export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

/** Everything that a node does to its files. Reading what is absent gives `undefined` or nothing, not an error. */
/** Of a file system. What it keeps back for root counts as neither. */
export interface Space {
  readonly usedBytes: number;
  readonly freeBytes: number;
}

export interface Disk {
  read(path: string): Promise<Buffer | undefined>;
  stream(path: string): AsyncIterable<Uint8Array>;
  /** Does not follow a link at `path`. */
  stat(path: string): Promise<FileInfo | undefined>;
  list(folder: string): Promise<string[]>;
  readLink(path: string): Promise<string | undefined>;
  realPath(path: string): Promise<string | undefined>;
  space(path: string): Promise<Space>;
  /** Replaces a file atomically and durably. The mode defaults to 0600. */
  write(path: string, content: Content, mode?: number): Promise<void>;
  /** Makes a new file with exactly this mode, never through a link, and does not wait for the disk: see `sync`. */
  create(path: string, content: Content, mode: number): Promise<void>;
  append(path: string, text: string): Promise<void>;
  /** Makes the folder with exactly this mode (default 0700), and any missing parents. */
  makeFolder(path: string, mode?: number): Promise<void>;
  symlink(target: string, path: string): Promise<void>;
  hardLink(existing: string, path: string): Promise<void>;
  /** Atomic and durable. */
  rename(from: string, to: string): Promise<void>;
  /** Removes a file or a whole tree, if it is there. */
  remove(path: string): Promise<void>;
  chmod(path: string, mode: number): Promise<void>;
  chown(path: string, uid: number, gid: number): Promise<void>;
  /** Flushes one file or folder. */
  sync(path: string): Promise<void>;
}

/** Marks the files that `write` leaves behind when it is killed. */
export const TEMP_SUFFIX = ".tugd-tmp";

const SMALL_FILE_BYTES = 256 * 1024;
/** Most of what a tick looks for is absent, and an error costs more than the look. */
const QUIETLY = { throwIfNoEntry: false } as const;

/** Node's message for reading a folder does not say which. */
function nameFolder(error: unknown, path: string): never {
  if (error instanceof Error && errnoOf(error) === "EISDIR") error.message = `${path} is a folder, not a file`;
  throw error;
}

async function ifPresent<T>(reading: Promise<T>, ...alsoAbsent: string[]): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (["ENOENT", "ENOTDIR", ...alsoAbsent].includes(errnoOf(error) ?? "")) return undefined;
    throw error;
  }
}

/** A small file is read in less time than its four trips to the thread pool would take. A pipe may keep us waiting. */
async function readFile(path: string): Promise<Buffer | undefined> {
  const info = statSync(path, QUIETLY);
  return info && (info.isFile() && info.size <= SMALL_FILE_BYTES ? readFileSync(path) : fs.readFile(path));
}

async function stat(path: string): Promise<FileInfo | undefined> {
  const info = lstatSync(path, QUIETLY);
  if (!info) return undefined;
  const kind = info.isFile() ? "file" : info.isDirectory() ? "folder" : info.isSymbolicLink() ? "link" : "other";
  const { size, uid, gid, mtimeMs: modifiedMs, birthtimeMs: bornMs, ino: inode, dev: device } = info;
  return { kind, mode: info.mode & 0o7777, size, uid, gid, modifiedMs, bornMs, inode, device };
}

async function list(folder: string): Promise<string[]> {
  return readdirSync(folder).sort();
}

async function readLink(path: string): Promise<string> {
  return readlinkSync(path);
}

// What every tick does goes without `fs.promises`, whose loading takes longer than the work.
async function withFile(path: string, flags: string, mode: number, use: (fd: number) => Promise<void>): Promise<void> {
  const fd = await promisify(open)(path, flags, mode);
  await use(fd).finally(() => promisify(close)(fd));
}

function createFile(path: string, content: Content, mode: number, flush: boolean): Promise<void> {
  const chunks = typeof content === "string" || content instanceof Uint8Array ? [content] : content;
  return withFile(path, "wx", mode, async (fd) => {
    for await (const chunk of chunks) await promisify(writeFile)(fd, chunk);
    fchmodSync(fd, mode);
    if (flush) await promisify(fsync)(fd);
  });
}

function sync(path: string): Promise<void> {
  return withFile(path, "r", 0, promisify(fsync));
}

async function rename(from: string, to: string): Promise<void> {
  await promisify(renameFile)(from, to);
  await sync(dirname(to));
}

/** Node's own recursive `mkdir` reports a read-only disk as a missing file. */
async function makeFolder(path: string, mode = 0o700, parentMade = false): Promise<void> {
  if (statSync(path, QUIETLY)?.isDirectory()) return;
  try {
    await fs.mkdir(path, mode);
    // The umask must not decide whether a container can read its files.
    await fs.chmod(path, mode);
  } catch (error) {
    if (errnoOf(error) === "EEXIST" && (await fs.stat(path)).isDirectory()) return;
    if (errnoOf(error) !== "ENOENT" || parentMade) throw error;
    await makeFolder(dirname(path), mode);
    await makeFolder(path, mode, true);
  }
}

export const systemDisk: Disk = {
  read: (path) => ifPresent(readFile(path).catch((error: unknown) => nameFolder(error, path))),
  stream: (path) => createReadStream(path),
  stat: (path) => ifPresent(stat(path)),
  list: async (folder) => (await ifPresent(list(folder))) ?? [],
  readLink: (path) => ifPresent(readLink(path), "EINVAL"),
  realPath: (path) => ifPresent(fs.realpath(path)),
  async space(path) {
    const { blocks, bfree, bavail, bsize } = await promisify(statfs)(path);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize };
  },
  async write(path, content, mode = 0o600) {
    const temp = join(dirname(path), `.${basename(path).slice(0, 50)}.${randomBytes(4).toString("hex")}${TEMP_SUFFIX}`);
    try {
      await createFile(temp, content, mode, true);
      await rename(temp, path);
    } catch (error) {
      await fs.rm(temp, { force: true }).catch(() => undefined);
      throw error;
    }
  },
  create: (path, content, mode) => createFile(path, content, mode, false),
  append: (path, text) => fs.appendFile(path, text, { mode: 0o600 }),
  makeFolder,
  symlink: (target, path) => fs.symlink(target, path),
  hardLink: (existing, path) => fs.link(existing, path),
  rename,
  remove: (path) => fs.rm(path, { recursive: true, force: true }),
  chmod: (path, mode) => fs.chmod(path, mode),
  chown: (path, uid, gid) => fs.lchown(path, uid, gid),
  sync,
};
