import { errnoOf, Failure } from "../../core/failure.ts";
import type { Disk } from "../../system/disk.ts";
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
    throw new Failure(
      "START_FAILED",
      `${name} is private, and tugd may not give it to the user ${owner[0]}, who must read it.`,
      {
        remedy: "Run tugd as root, or let everyone read the file.",
        cause: error,
      },
    );
  }
}
