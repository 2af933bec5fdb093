import { join } from "node:path";
import { isPrivate, Modes } from "../../../../bundle/modes.ts";
import type { VerifiedBundle } from "../../../../bundle/types.ts";
import { errnoOf, Failure } from "../../../../core/failure.ts";
import type { Disk } from "../../../../platform/disk.ts";
import type { Access } from "./access.ts";

/** Only root may give files away. Under another user they stay that user's, as with plain Compose, where that will do. */
export async function giveAway(
  disk: Disk,
  place: string,
  { owner, needsOwner }: Omit<Access, "mode">,
  name: string,
): Promise<void> {
  try {
    await disk.chown(place, ...owner);
  } catch (error) {
    if (!needsOwner || (await disk.stat(place))?.uid === owner[0]) return;
    if (!["EPERM", "EINVAL"].includes(errnoOf(error) ?? "")) throw error;
    throw new Failure("START_FAILED", `tugd may not give ${name} to the user ${owner[0]}, who needs it.`, {
      remedy: "Run tugd as root, or let everyone read the file and give it no `uid`.",
      cause: error,
    });
  }
}

/** A build copies modes into its image, so what was private in its author's folder must be so in the bundle's. */
export async function keepPrivate(disk: Disk, { dir, files, manifest }: VerifiedBundle): Promise<void> {
  const modes = new Modes(manifest.modes);
  for (const file of files) {
    const mode = modes.of(file)?.mode;
    if (mode === undefined || !isPrivate(mode)) continue;
    // The bundle must still verify, and be removable.
    const own = file.kind === "folder" ? 0o700 : file.executable ? 0o500 : 0o400;
    await disk.chmod(join(dir, file.path), (mode & 0o670) | own);
  }
}
