import { Failure, messageOf } from "../core/failure.ts";

/** Guards a short update of a file that several processes share. */
export type ShortLock = <T>(path: string, update: () => Promise<T>) => Promise<T>;

const STALE_MS = 2000;
const RETRIES = { retries: 300, factor: 1.3, minTimeout: 5, maxTimeout: 50 };

/** Judged stale by age, so a frozen holder can be robbed: use it only where a lost update can be mended. */
export const fileShortLock: ShortLock = async (path, update) => {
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
