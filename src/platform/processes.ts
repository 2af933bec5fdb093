import { readdirSync, readFileSync } from "node:fs";
import { attempt } from "../core/attempt.ts";

function readProc(path: string): string | undefined {
  return attempt(() => readFileSync(`/proc/${path}`, "utf8"));
}

export function readBootId(): string {
  return readProc("sys/kernel/random/boot_id")?.trim() ?? "unknown";
}

/** A pid with its start time, which tells it from a later process with that pid. `undefined` once it has exited. */
export function processIdentity(pid: number): string | undefined {
  const stat = readProc(`${pid}/stat`);
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  return fields && fields[0] !== "Z" ? `${pid}:${fields[19]}` : undefined;
}

/** Every visible process that has `name` in its environment, with the value. */
export function processesWithVariable(name: string): { pid: number; value: string }[] {
  return readdirSync("/proc")
    .filter((entry) => /^\d+$/.test(entry))
    .flatMap((pid) => {
      const variable = readProc(`${pid}/environ`)
        ?.split("\0")
        .find((entry) => entry.startsWith(`${name}=`));
      return variable ? [{ pid: Number(pid), value: variable.slice(name.length + 1) }] : [];
    });
}

/** A negative pid names a process group. */
export function signalProcess(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has already exited.
  }
}
