import { mkdtempSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { attempt } from "../core/attempt.ts";
import { type Disk, systemDisk } from "./disk.ts";
import { processIdentity } from "./processes.ts";

/** Its maker's PID namespace, pid and start time. */
const OWNED = /^tugd-[a-z-]+-(\d+)-(\d+)-(\d+)-\w{6}$/;

/** For new files in a work folder, which need not survive a crash. */
export const scratchDisk: Disk = {
  ...systemDisk,
  write: (path, content, mode = 0o600) => systemDisk.create(path, content, mode),
};

/** A private temporary folder, for the length of `work`. It also removes those of commands that were killed. */
export async function withWorkDir<T>(purpose: string, work: (workDir: string) => Promise<T>): Promise<T> {
  const parent = resolve(tmpdir());
  const namespace = attempt(() => String(statSync("/proc/self/ns/pid").ino));
  const identity = namespace && processIdentity(process.pid)?.replace(":", "-");
  const workDir = mkdtempSync(join(parent, `tugd-${purpose}-${identity ? `${namespace}-${identity}-` : ""}`));
  try {
    return await work(workDir);
  } finally {
    await systemDisk.remove(workDir);
    if (identity) await removeAbandoned(parent, namespace).catch(() => undefined);
  }
}

async function removeAbandoned(parent: string, ownNamespace: string): Promise<void> {
  for (const name of await systemDisk.list(parent)) {
    const [, namespace, pid, started] = OWNED.exec(name) ?? [];
    // A folder from another PID namespace is left alone: its pid cannot be checked from here.
    if (namespace !== ownNamespace || processIdentity(Number(pid)) === `${pid}:${started}`) continue;
    const info = await systemDisk.stat(join(parent, name));
    if (info?.kind === "folder" && info.uid === process.getuid?.()) await systemDisk.remove(join(parent, name));
  }
}
