import { join } from "node:path";
import type { Disk } from "../../../../platform/disk.ts";

/** Makes `place` equal to `fresh`, which it uses up. A file that was sound stays so at every moment, also through a power cut. */
export async function mendFolder(disk: Disk, fresh: string, place: string): Promise<void> {
  if ((await disk.stat(place))?.kind !== "folder") {
    await disk.remove(place);
    await disk.makeFolder(place, 0o755);
  }
  const names = new Set(await disk.list(fresh));
  for (const name of await disk.list(place)) if (!names.has(name)) await disk.remove(join(place, name));
  for (const name of names) {
    const [from, to] = [join(fresh, name), join(place, name)];
    const kind = (await disk.stat(from))?.kind;
    if (kind === "folder") {
      await mendFolder(disk, from, to);
      continue;
    }
    if (kind === "file") await disk.sync(from);
    if ((await disk.stat(to))?.kind === "folder") await disk.remove(to);
    await disk.rename(from, to);
  }
}
