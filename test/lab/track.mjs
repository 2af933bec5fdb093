import { spawn } from "node:child_process";
import { mkdtempSync, readFileSync, statfsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { undo } from "./cleanup.mjs";

let janitor;
let lastId = 0;
const removals = new Map();

function tellJanitor(message) {
  if (!janitor) {
    const script = fileURLToPath(new URL("janitor.mjs", import.meta.url));
    janitor = spawn(process.execPath, [script], { detached: true, stdio: ["pipe", "ignore", "ignore"], env: {} });
    janitor.unref();
    janitor.stdin.unref();
  }
  janitor.stdin.write(`${JSON.stringify(message)}\n`);
}

/** Makes sure that something goes when this process does. The result removes it earlier, and its `forget` lets it stay. */
export function track(leftover) {
  const id = ++lastId;
  tellJanitor({ id, leftover });
  const forget = () => {
    removals.delete(id);
    tellJanitor({ id });
  };
  const remove = () => undo(leftover).then(forget);
  removals.set(id, remove);
  return Object.assign(remove, { forget });
}

/** What `make` starts is not removed with the test file, but by the janitor when this process has ended. */
export async function forWholeProcess(make) {
  const before = lastId;
  const made = await make();
  for (let id = before + 1; id <= lastId; id++) removals.delete(id);
  return made;
}

/** Removes everything now, the newest first. */
export async function undoAll() {
  for (const remove of [...removals.values()].reverse()) await remove();
}

/** The benchmarks and the demo use the lab too. They must see a host's usual speed, so only tests take short cuts. */
export const isTesting = () => process.env.VITEST !== undefined;

const MEMORY = "/dev/shm";
const ROOMY_BYTES = 4 * 2 ** 30;

let mount;

function hasRoomInMemory() {
  mount ??= readFileSync("/proc/mounts", "utf8")
    .split("\n")
    .findLast((line) => line.includes(` ${MEMORY} tmpfs rw`));
  if (!mount || mount.includes("noexec")) return false;
  const { bavail, bsize } = statfsSync(MEMORY);
  return bavail * bsize > ROOMY_BYTES;
}

/** A new folder with a short path, as sockets need. `busy` is for a server's data, which tests keep in memory if they can. */
export function trackedDir({ busy = false } = {}) {
  const dir = mkdtempSync(join(busy && isTesting() && hasRoomInMemory() ? MEMORY : tmpdir(), "tugd-lab-"));
  return { dir, remove: track({ path: dir }) };
}
