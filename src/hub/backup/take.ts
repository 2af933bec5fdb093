import { join } from "node:path";
import { Failure, messageOf } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import { silentLog } from "../../platform/log.ts";
import { PLAIN_CHUNKS } from "../bundles/plain-archives.ts";
import { type Keyring, type KeyringRow, ROW, unwrap } from "../keys/keyring.ts";
import { isDiskFull } from "../store/failures.ts";
import type { Migrations } from "../store/migrate.ts";
import { migrations } from "../store/schema.ts";
import { addChecksum } from "./backup-file.ts";
import { copyTables, openTarget } from "./copy.ts";
import { databaseOf, type HubPlace, noDatabase } from "./place.ts";
import { allRows, openSnapshot, type Snapshot } from "./snapshot.ts";

export interface BackupOptions {
  readonly withoutKey: boolean;
  /** A running hub's. Its master key may have been changed through another hub. */
  readonly keyring?: Keyring;
}

/**
 * Writes a backup in `folder` and gives its path. From either database it is one SQLite file, marked as a backup
 * inside, so that a hub knows it however it comes to be started from it.
 */
export async function takeBackup(
  place: HubPlace,
  folder: string,
  options: BackupOptions,
  clock: Clock,
): Promise<string> {
  if (!place.databaseUrl && !(await systemDisk.stat(databaseOf(place)))) throw noDatabase(place);
  const file = join(folder, "backup.db");
  const takenAt = clock.now();
  const snapshot = await openSnapshot(databaseOf(place));
  try {
    const version = await versionOf(snapshot);
    const keyring = await keyringFor(snapshot, place, options);
    const store = await openTarget(file, clock, silentLog, version);
    const filled = store.write([], async (tx) => {
      await copyTables(snapshot, store, tx, clock);
      await tx.db.insertInto("keyring").values(keyring).execute();
      // A hub that is still under review knows no more than its own backup did.
      const earlier = await tx.db.deleteFrom("restores").returning("taken_at").executeTakeFirst();
      await tx.db
        .insertInto("restores")
        .values({ taken_at: earlier?.taken_at ?? takenAt })
        .execute();
    });
    await filled.finally(() => store.close());
  } catch (error) {
    throw isDiskFull(error) ? noRoomForBackup() : error;
  } finally {
    await snapshot.close();
  }
  await addChecksum(file);
  return file;
}

export function noRoomForBackup(): Failure {
  return new Failure("DISK_FULL", "There is no room to write the backup.", {
    remedy: "Free some, or run this on the hub's machine with --data-dir and a file on another disk.",
  });
}

/** A hub that has not yet been started since an upgrade gives a backup that its own version can restore too. */
async function versionOf(snapshot: Snapshot): Promise<Migrations> {
  const done = (await allRows(snapshot, "migrations").catch(noHub)).map((row) => String(row.name));
  if (!done.every((name) => Object.hasOwn(migrations, name))) {
    throw new Failure("CONFLICT", "That database belongs to a newer version of tugd.", {
      remedy: "Back it up through the running hub, with --hub in place of --data-dir.",
    });
  }
  if (!(await snapshot.lacksRows(PLAIN_CHUNKS))) {
    throw new Failure("CONFLICT", "That hub is in the middle of encrypting its bundles.", {
      remedy: "Start it, and back it up once it serves.",
    });
  }
  return Object.fromEntries(Object.entries(migrations).filter(([name]) => done.includes(name)));
}

function noHub(cause: unknown): never {
  throw new Failure("NOT_FOUND", `That database cannot be read as a hub's: ${messageOf(cause)}.`, {
    remedy: "Give the --data-dir and --database-url that `tugd hub serve` has.",
  });
}

async function keyringFor(snapshot: Snapshot, place: HubPlace, options: BackupOptions): Promise<KeyringRow[]> {
  const rows = (await allRows(snapshot, "keyring")) as KeyringRow[];
  if (rows.length === 0) return noHub("it has no keys");
  if (!options.withoutKey) {
    const { text } = options.keyring ?? (await unwrap(rows, place, true)).keyring;
    return [{ id: ROW.current, content: text.reveal(), wrapped: 0 }];
  }
  if (rows.every((row) => row.wrapped)) return rows;
  throw new Failure("CONFLICT", "This hub has no master key yet, so its keys cannot be left out of a backup.", {
    remedy: "Start it once, and it makes one.",
  });
}
