// Undoes one thing that the lab made. A leftover is plain data, so that the janitor can do this after a crash.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const cgroupRoot = "/sys/fs/cgroup";
const attempts = 600;

function stat(pid) {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
    return { state: fields[0], startedAt: fields[19] };
  } catch {
    return undefined;
  }
}

/** A pid with its start time, so that a later process with the same number is never taken for ours. */
export const identify = (pid) => ({ pid, startedAt: stat(pid)?.startedAt });

export function isAlive({ pid, startedAt }) {
  const now = stat(pid);
  return now !== undefined && now.startedAt === startedAt && now.state !== "Z";
}

export function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

async function endProcess(target) {
  if (!isAlive(target)) return;
  signal(-target.pid, "SIGKILL");
  signal(target.pid, "SIGKILL");
  for (let attempt = 0; attempt < attempts && isAlive(target); attempt++) await sleep(50);
}

function removeCgroup(dir) {
  for (const entry of readdirSync(dir, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(dir, entry.name));
  }
  rmdirSync(dir);
}

export function cgroupDirs(name) {
  const hierarchies = ["", ...readdirSync(cgroupRoot)];
  return hierarchies.map((hierarchy) => join(cgroupRoot, hierarchy, name)).filter(existsSync);
}

// A cgroup or folder stays busy for a moment after its last process was killed.
async function persist(action) {
  for (let attempt = 1; ; attempt++) {
    try {
      return action();
    } catch (error) {
      if (attempt === attempts) throw error;
      await sleep(50);
    }
  }
}

function runQuietly({ argv: [file, ...args], env }) {
  spawnSync(file, args, { env, stdio: "ignore", timeout: 120_000 });
}

export async function undo(leftover) {
  if (leftover.process) await endProcess(leftover.process);
  if (leftover.command) runQuietly(leftover.command);
  if (leftover.cgroup) await persist(() => cgroupDirs(leftover.cgroup).forEach(removeCgroup));
  if (leftover.path) await persist(() => rmSync(leftover.path, { recursive: true, force: true }));
}
