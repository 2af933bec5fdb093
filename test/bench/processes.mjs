// What /proc tells of a process. A megabyte is 10⁶ bytes.
import { copyFileSync, mkdirSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { attempt } from "../../src/core/attempt.ts";
import { trackedDir } from "../lab/track.mjs";

const CLOCK_TICK_MS = 10;

const read = (pid, file) => readFileSync(`/proc/${pid}/${file}`, "utf8");
const megabytes = (pid, file, key) => (new RegExp(`^${key}:\\s+(\\d+)`, "m").exec(read(pid, file))[1] * 1024) / 1e6;
const threadsOf = (pid) => readdirSync(`/proc/${pid}/task`);

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const pssMb = (pid) => megabytes(pid, "smaps_rollup", "Pss");
export const ownMemoryMb = (pid) => megabytes(pid, "smaps_rollup", "Anonymous");
export const peakMb = (pid) => megabytes(pid, "status", "VmHWM");

/** How many descriptors it has open, and how many of them are TCP connections. */
export function descriptors(pid) {
  const targets = readdirSync(`/proc/${pid}/fd`).flatMap(
    (fd) => attempt(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) ?? [],
  );
  const lines = read(pid, "net/tcp").trim().split("\n");
  const sockets = new Set(lines.map((line) => `socket:[${line.trim().split(/\s+/)[9]}]`));
  return { all: targets.length, tcp: targets.filter((target) => sockets.has(target)).length };
}

/** The time of its threads, and of the children that it has reaped. */
export function cpuMs(pid) {
  const ownNs = sum(threadsOf(pid).map((thread) => Number.parseInt(read(pid, `task/${thread}/schedstat`), 10)));
  const [childUser, childSystem] = read(pid, "stat").split(") ").at(-1).split(" ").slice(13, 15).map(Number);
  return ownNs / 1e6 + (childUser + childSystem) * CLOCK_TICK_MS;
}

export function descendants(pid) {
  const children = threadsOf(pid).flatMap((thread) => read(pid, `task/${thread}/children`).split(" ").filter(Boolean));
  return children.flatMap((child) => [Number(child), ...descendants(child)]);
}

/** PSS splits a program's pages among all who run it. A copy bears them alone, as it would on a host of its own. */
export function privateCopy(program, libraries = []) {
  const { dir } = trackedDir();
  for (const folder of ["bin", "lib"]) mkdirSync(join(dir, folder));
  const copy = join(dir, "bin", basename(program));
  copyFileSync(program, copy);
  for (const { name, path } of libraries) copyFileSync(path, join(dir, "lib", name));
  return copy;
}
