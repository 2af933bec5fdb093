// The folders of a host's versions, the link to the one in use, and the units that come with it.
import { join } from "node:path";
import type { Disk } from "../../platform/disk.ts";
import { KIT_HOME } from "../../platform/installation.ts";
import type { Units } from "../../platform/units.ts";
import { JUDGE_UNIT, UNITS_FOLDER } from "./program.ts";

export const VERSIONS = `${KIT_HOME}/versions`;
export const CURRENT_LINK = `${KIT_HOME}/current`;
const PACKAGED_UNITS = "/usr/lib/systemd/system";

export const MODES = {
  daemon: { runs: "tugd-agent.service", all: ["tugd-agent.service"] },
  timer: { runs: "tugd-tick.service", all: ["tugd-tick.timer", "tugd-tick.service"] },
} as const;

export async function pointsAt(disk: Disk, link: string, folder: string): Promise<boolean> {
  return (await disk.readLink(link)) === `versions/${folder}`;
}

/** Makes the link that `setLink` then only has to rename, which works on a full disk too. */
export async function stageLink(disk: Disk, link: string, folder: string): Promise<string> {
  const staged = `${link}.next`;
  if (await pointsAt(disk, staged, folder)) return staged;
  await disk.remove(staged);
  await disk.symlink(`versions/${folder}`, staged);
  return staged;
}

export async function setLink(disk: Disk, link: string, folder: string): Promise<void> {
  await disk.rename(await stageLink(disk, link, folder), link);
}

/** Removes whatever is in `versions/` but the one in use and these. */
export async function prune(disk: Disk, kept: readonly string[]): Promise<void> {
  for (const name of await disk.list(VERSIONS)) if (!kept.includes(name)) await removeVersion(disk, name);
}

export async function removeVersion(disk: Disk, folder: string): Promise<void> {
  if (!(await pointsAt(disk, CURRENT_LINK, folder))) await disk.remove(join(VERSIONS, folder));
}

/** Installs a version's units, as the install line does. The judge's own is replaced only `withJudge`. */
export async function installUnits(disk: Disk, units: Units, folder: string, withJudge = false): Promise<void> {
  const source = join(VERSIONS, folder, "systemd");
  for (const name of await disk.list(source)) {
    const isForNode = /^tugd-(?!hub)/.test(name) && (withJudge || name !== JUDGE_UNIT);
    if (!isForNode || (await disk.stat(join(PACKAGED_UNITS, name)))) continue;
    const [wanted, present] = [await disk.read(join(source, name)), await disk.read(join(UNITS_FOLDER, name))];
    if (wanted && !present?.equals(wanted)) await disk.write(join(UNITS_FOLDER, name), wanted, 0o644);
  }
  // Also when all were there: an earlier judge may have got only this far.
  await units.reload();
}
