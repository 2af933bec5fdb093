import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, openSync } from "node:fs";
import { errnoOf, Failure, messageOf } from "../core/failure.ts";
import { processesWithVariable, processIdentity, signalProcess } from "./processes.ts";

/** Guards a short update of a file that several processes share. */
export type ShortLock = <T>(path: string, update: () => Promise<T>) => Promise<T>;

const STALE_MS = 2000;
const RETRIES = { retries: 300, factor: 1.3, minTimeout: 5, maxTimeout: 50 };

/** It expires by age, so a stalled holder can lose it. Use it only where a lost update can be repaired. */
const fileShortLock: ShortLock = async (path, update) => {
  const { default: lockfile } = await import("proper-lockfile");
  const options = { realpath: false, stale: STALE_MS, retries: RETRIES, onCompromised: () => undefined };
  const unlock = await lockfile.lock(path, options).catch((error: unknown) => {
    throw new Failure("FILE_ACCESS", `${path} could not be locked: ${messageOf(error)}.`, {
      remedy: "Check that its folder is writable and its disk not full.",
      cause: error,
    });
  });
  try {
    return await update();
  } finally {
    await unlock().catch(() => undefined);
  }
};

export interface Lock {
  /** What a child needs to keep holding the lock after this process is killed. */
  readonly inherit: { readonly fd: number; readonly env: Readonly<Record<string, string>> };
  release(): void;
}

/** Kernel locks: they end with their holders, at once and never by age. */
export interface Locks {
  /** `undefined` when someone else holds it, in this process or another. The lock file's folder must exist. */
  tryAcquire(path: string): Promise<Lock | undefined>;
  /** Processes that inherited this lock from a tugd that has since died. */
  orphans(path: string): { end(): void }[];
  /** Not a kernel lock: it expires by age, and is held for milliseconds. */
  readonly briefly: ShortLock;
}

const HOLDER_VARIABLE = "TUGD_LOCK_HOLDER";
const HELD_EXIT_CODE = 75;

async function flock(fd: number): Promise<boolean> {
  // The lock belongs to the open file, so it outlives the `flock` program that takes it.
  const child = spawn("flock", ["-n", "-E", String(HELD_EXIT_CODE), "3"], {
    stdio: ["ignore", "ignore", "ignore", fd],
    env: { PATH: `${process.env.PATH ?? ""}:/usr/bin:/bin` },
  });
  const [exitCode] = await once(child, "exit").catch((error: unknown) => [errnoOf(error)]);
  if (exitCode === 0 || exitCode === HELD_EXIT_CODE) return exitCode === 0;
  throw new Failure("FILE_ACCESS", `The flock program could not take a lock (${exitCode}).`, {
    remedy: "Install util-linux, and keep the state folder on a local file system.",
  });
}

export const kernelLocks: Locks = {
  briefly: fileShortLock,
  async tryAcquire(path) {
    // Read-only, so that an existing lock can be taken on a read-only disk too.
    const fd = openSync(path, constants.O_RDONLY | constants.O_CREAT, 0o600);
    let held = false;
    try {
      held = await flock(fd);
    } finally {
      if (!held) closeSync(fd);
    }
    if (!held) return undefined;
    return {
      inherit: { fd, env: { [HOLDER_VARIABLE]: `${processIdentity(process.pid)} ${path}` } },
      release() {
        if (held) closeSync(fd);
        held = false;
      },
    };
  },

  orphans(path) {
    return processesWithVariable(HOLDER_VARIABLE)
      .filter(({ value }) => {
        const holder = value.slice(0, value.indexOf(" "));
        return value === `${holder} ${path}` && processIdentity(Number.parseInt(holder, 10)) !== holder;
      })
      .map(({ pid }) => ({ end: () => signalProcess(pid, "SIGKILL") }));
  },
};
