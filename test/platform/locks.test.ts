import { join } from "node:path";
import { build } from "esbuild";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { kernelLocks } from "../../src/platform/locks.ts";
import { processIdentity, signalProcess } from "../../src/platform/processes.ts";
import { projectDir, start, tempDir, until } from "../lab/index.ts";

/** Takes a lock, starts a child that does or does not inherit it, and prints the child's pid. */
const HOLDER = `
  import { kernelLocks } from "./src/platform/locks.ts";
  import { runProcess } from "./src/platform/run-process.ts";
  kernelLocks.tryAcquire(process.argv[2]).then((lock) => runProcess({
    argv: ["/bin/sh", "-c", "echo $$; exec sleep 600"], env: { PATH: process.env.PATH }, timeoutMs: 600000,
    lock: process.argv[3] ? lock : undefined, onLine: console.log,
  }));`;
let holderFile: string;

beforeAll(async () => {
  holderFile = join(tempDir(), "holder.cjs");
  await build({
    stdin: { contents: HOLDER, resolveDir: projectDir },
    bundle: true,
    platform: "node",
    outfile: holderFile,
  });
});

async function heldLock(...flags) {
  const path = join(tempDir(), "a stack.lock");
  const holder = start([process.execPath, holderFile, path, ...flags]);
  const child = await until(() => Number.parseInt(holder.stdout, 10));
  const identity = processIdentity(child);
  onTestFinished(async () => {
    if (processIdentity(child) === identity) signalProcess(child, "SIGKILL");
    await holder.stop("SIGKILL");
  });
  return { path, holder };
}

async function isFree(path) {
  const lock = await kernelLocks.tryAcquire(path);
  lock?.release();
  return lock !== undefined;
}

test("of many that ask at once, one gets the lock, until it lets go", async () => {
  const path = join(tempDir(), "lock");
  const held = (await Promise.all(Array.from({ length: 8 }, () => kernelLocks.tryAcquire(path)))).filter(Boolean);
  expect(held).toHaveLength(1);
  held[0].release();
  held[0].release();
  expect(await isFree(path)).toBe(true);
});

test("the lock is free at once after kill -9, though other children live on", async () => {
  const { path, holder } = await heldLock();
  expect(await isFree(path)).toBe(false);
  await holder.stop("SIGKILL");
  expect(await isFree(path)).toBe(true);
});

test("a frozen holder is not robbed, and its child is no orphan", async () => {
  const { path, holder } = await heldLock("inherit");
  signalProcess(holder.pid, "SIGSTOP");
  expect(await isFree(path)).toBe(false);
  expect(kernelLocks.orphans(path)).toEqual([]);
});

test("a child that inherited the lock keeps it after kill -9, until it is ended as an orphan", async () => {
  const { path, holder } = await heldLock("inherit");
  await holder.stop("SIGKILL");
  expect(await isFree(path)).toBe(false);
  expect(kernelLocks.orphans(`${path}.other`)).toEqual([]);
  const orphans = kernelLocks.orphans(path);
  expect(orphans).toHaveLength(1);
  orphans[0].end();
  await until(() => isFree(path));
});
