import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, realpathSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { type Disk, systemDisk } from "../../src/platform/disk.ts";

/** Where a write to `path` would land, through whatever links are there now. */
function landing(path: string): string {
  return existsSync(path) ? realpathSync.native(path) : join(landing(dirname(path)), basename(path));
}

/**
 * Gives `work` a folder to make below `dir`, and fails if it writes anywhere else. The disk stops such a write before
 * it happens, and a listing finds one near the folder that went round the disk.
 */
export async function confined(dir: string, work: (disk: Disk, folder: string) => Promise<unknown>): Promise<void> {
  const parent = join(realpathSync(dir), "in");
  const folder = join(parent, "bundle");
  const strays = [];
  const guarded =
    (method: string, pathAt = 0) =>
    async (...args) => {
      const place = landing(args[pathAt]);
      const inside = `${place}/`.startsWith(`${folder}/`) || (method === "makeFolder" && place === parent);
      if (inside) return systemDisk[method](...args);
      strays.push(`${method} ${place}`);
      throw new Error("A write outside the folder.");
    };
  // It has no other methods, so a new kind of write cannot pass unseen.
  const [makeFolder, create, remove] = ["makeFolder", "create", "remove"].map((method) => guarded(method));
  mkdirSync(parent, { recursive: true });
  try {
    await work({ makeFolder, create, remove, symlink: guarded("symlink", 1) } as Disk, folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
    const left = readdirSync(dir, { recursive: true }).filter((path) => path !== "in");
    if (left.length > 0) for (const name of readdirSync(dir)) rmSync(join(dir, name), { recursive: true });
    assert.deepEqual([...strays, ...left], []);
  }
}
