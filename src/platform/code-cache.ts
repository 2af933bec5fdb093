/// <reference lib="es2024.arraybuffer" />
import { isAscii } from "node:buffer";
import {
  closeSync,
  fstatSync,
  fsyncSync,
  lstatSync,
  mkdirSync,
  openSync,
  readFileSync,
  readSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import { Script } from "node:vm";
import { attempt } from "../core/attempt.ts";

// Compiling the bundle is most of what a short command costs, and Node 20 has no cache of its own for that.

/** The cache holds only what has run, so now and then a run adds what it needed. */
const TOP_UP_AFTER_MS = 86_400_000;
const HEAD = "(function (module, exports, require, __filename, __dirname) {";
const FOOT = "\n})";

export interface Loaded {
  readonly exports: unknown;
  /** Stores the bytecode, if that is due. Call it last, when the functions that this use needs have been compiled. */
  keepBytecode(): void;
}

/** Loads a CommonJS bundle from the launcher's folder, with the bytecode that earlier runs of this `use` left behind. */
export function loadCached(bundle: string, use: string, env: NodeJS.ProcessEnv): Loaded {
  const file = cacheFile(use, env);
  const { size, mtimeMs, ctimeMs, ino } = statSync(bundle);
  // V8 checks only the source's length, so the cache names the very file that it was made from.
  const name = JSON.stringify([bundle, size, mtimeMs, ctimeMs, ino, process.version, process.arch]);
  // V8 copies bytecode that does not begin at a multiple of eight.
  const key = Buffer.from(`${name}${" ".repeat(7 - (Buffer.byteLength(name) % 8))}\n`);
  const stored = file && attempt(() => readFileSync(file));
  const cachedData = stored && key.equals(stored.subarray(0, key.length)) ? stored.subarray(key.length) : undefined;

  const script = new Script(wrappedSource(bundle), { filename: bundle, cachedData });
  const usable = script.cachedDataRejected === false;
  const module = { exports: {} };
  script.runInThisContext()(module, module.exports, require, bundle, dirname(bundle));
  return {
    exports: module.exports,
    keepBytecode() {
      if (file && !(usable && isFresh(file))) store(file, () => Buffer.concat([key, script.createCachedData()]));
    },
  };
}

function isFresh(file: string): boolean {
  return Math.abs(Date.now() - (attempt(() => statSync(file).mtimeMs) ?? 0)) < TOP_UP_AFTER_MS;
}

/** Read straight into its wrapper: each copy of these megabytes costs a millisecond or two. */
function wrappedSource(bundle: string): string {
  const fd = openSync(bundle, "r");
  const { size } = fstatSync(fd);
  const maxByteLength = HEAD.length + size + FOOT.length;
  // Not from malloc, which after freeing a block of this size would keep twice as much from then on.
  const memory = new ArrayBuffer(maxByteLength, { maxByteLength });
  const source = Buffer.from(memory, 0, maxByteLength);
  const length = readSync(fd, source, HEAD.length, size, 0);
  closeSync(fd);
  if (length < size) source.set(readFileSync(bundle), HEAD.length);
  source.write(HEAD);
  source.write(FOOT, HEAD.length + size);
  // Latin-1 needs no decoding, and stays outside the heap.
  const text = source.toString(isAscii(source) ? "latin1" : "utf8");
  memory.resize(0);
  return text;
}

/** The cache is code that root will run, so its folder must be this user's alone. */
function cacheFile(use: string, env: NodeJS.ProcessEnv): string | undefined {
  const home = env.XDG_CACHE_HOME || (env.HOME && join(env.HOME, ".cache"));
  const folder = env.CACHE_DIRECTORY || (home && join(home, "tugd"));
  if (!folder || !isAbsolute(folder)) return undefined;
  const ready = (path: string): boolean => {
    if (isOwn(dirname(path))) attempt(() => mkdirSync(path, 0o700));
    return isOwn(path);
  };
  return (env.CACHE_DIRECTORY || ready(dirname(folder))) && ready(folder) ? join(folder, `${use}.v8`) : undefined;
}

function isOwn(folder: string): boolean {
  const info = attempt(() => lstatSync(folder));
  return info?.isDirectory() === true && info.uid === process.getuid?.() && (info.mode & 0o022) === 0;
}

function store(file: string, content: () => Buffer): void {
  const temp = `${file}.${process.pid}`;
  attempt(() => {
    const fd = openSync(temp, "wx", 0o600);
    writeFileSync(fd, content());
    fsyncSync(fd);
    closeSync(fd);
    renameSync(temp, file);
  });
  attempt(() => rmSync(temp, { force: true }));
}
