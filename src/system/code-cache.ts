import { isAscii } from "node:buffer";
import {
  closeSync,
  fsyncSync,
  lstatSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { createRequire } from "node:module";
import { dirname, isAbsolute, join } from "node:path";
import { Script } from "node:vm";
import { attempt } from "../core/attempt.ts";

// Compiling the bundle is most of what a short command costs, and Node 20 has no cache of its own for that.

/** Loads a CommonJS bundle, with the bytecode that the last run of this `use` of it left behind. */
export function loadCached(bundle: string, use: string, env: NodeJS.ProcessEnv): unknown {
  const file = cacheFile(use, env);
  const { size, mtimeMs, ctimeMs, ino } = statSync(bundle);
  // V8 checks only the source's length, so the cache names the very file that it was made from.
  const key = Buffer.from(`${JSON.stringify([bundle, size, mtimeMs, ctimeMs, ino, process.version, process.arch])}\n`);
  const stored = file && attempt(() => readFileSync(file));
  const cachedData = stored && key.equals(stored.subarray(0, key.length)) ? stored.subarray(key.length) : undefined;

  const script = new Script(wrappedSource(bundle), { filename: bundle, cachedData });
  if (file && (!cachedData || script.cachedDataRejected)) {
    // At the end, when the functions that this command needs have been compiled.
    process.once("exit", () => store(file, () => Buffer.concat([key, script.createCachedData()])));
  }
  const module = { exports: {} };
  script.runInThisContext()(module, module.exports, createRequire(bundle), bundle, dirname(bundle));
  return module.exports;
}

function wrappedSource(bundle: string): string {
  const head = Buffer.from("(function (module, exports, require, __filename, __dirname) {");
  const source = Buffer.concat([head, readFileSync(bundle), Buffer.from("\n})")]);
  // Latin-1 needs no decoding, and stays outside the heap.
  return source.toString(isAscii(source) ? "latin1" : "utf8");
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
