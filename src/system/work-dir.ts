import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { systemDisk } from "./disk.ts";

/** A private temporary folder, for the length of `work`. */
export async function withWorkDir<T>(purpose: string, work: (workDir: string) => Promise<T>): Promise<T> {
  const workDir = await mkdtemp(join(resolve(tmpdir()), `tugd-${purpose}-`));
  try {
    return await work(workDir);
  } finally {
    await systemDisk.remove(workDir);
  }
}
