import { join } from "node:path";
import { Failure, messageOf } from "../../core/failure.ts";
import type { Clock } from "../../system/clock.ts";
import { systemDisk } from "../../system/disk.ts";
import { silentLog } from "../../system/log.ts";
import { migrations } from "../store/schema.ts";
import { type KeyringRow, unwrap } from "../vault/keyring.ts";
import { copyTables, openTarget, tablesOf } from "./copy.ts";
import { databaseOf, type HubPlace } from "./place.ts";
import { allRows, openSnapshot, type Snapshot } from "./snapshot.ts";

const WRITE_MODE_AT = 18;

/**
 * Writes a backup in `folder` and gives its path. From either database it is one SQLite file, marked as a backup
 * inside, so that a hub knows it however it comes to be started from it.
 */
export async function takeBackup(place: HubPlace, folder: string, withoutKey: boolean, clock: Clock): Promise<string> {
  if (!place.databaseUrl && !(await systemDisk.stat(databaseOf(place)))) {
    throw new Failure("NOT_FOUND", `${place.dataDir} holds no hub's database.`, {
      remedy: "Name the hub's --data-dir, and its --database-url if it has one.",
    });
  }
  const file = join(folder, "backup.db");
  const takenAt = clock.now();
  const snapshot = await openSnapshot(databaseOf(place));
  try {
    await requireThisVersion(snapshot);
    const keyring = await keyringFor(snapshot, place, withoutKey);
    const store = await openTarget(file, clock, silentLog);
    const tables = await tablesOf(store);
    const filled = store.write([], async (tx) => {
      await copyTables({ snapshot, tables, keyring }, store, tx);
      // A hub that is still under review knows no more than its own backup did.
      const earlier = await tx.db.deleteFrom("restores").returning("taken_at").executeTakeFirst();
      await tx.db
        .insertInto("restores")
        .values({ taken_at: earlier?.taken_at ?? takenAt })
        .execute();
    });
    await filled.finally(() => store.close());
  } finally {
    await snapshot.close();
  }
  return file;
}

async function requireThisVersion(snapshot: Snapshot): Promise<void> {
  const done = (await allRows(snapshot, "migrations").catch(noHub)).map((row) => row.name);
  if (done.sort().join() === Object.keys(migrations).sort().join()) return;
  throw new Failure("CONFLICT", "That database belongs to another version of tugd.", {
    remedy: "Back it up through the running hub, with --hub in place of --data-dir.",
  });
}

function noHub(cause: unknown): never {
  throw new Failure("NOT_FOUND", `That database cannot be read as a hub's: ${messageOf(cause)}.`, {
    remedy: "Give the --data-dir and --database-url that `tugd hub serve` has.",
  });
}

async function keyringFor(snapshot: Snapshot, place: HubPlace, withoutKey: boolean): Promise<KeyringRow> {
  const [row] = (await allRows(snapshot, "keyring")) as KeyringRow[];
  if (!row) return noHub("it has no keys");
  if (!withoutKey) return unwrap(row, place);
  if (row.wrapped) return row;
  throw new Failure("CONFLICT", "This hub has no master key, so its keys cannot be left out of a backup.", {
    remedy: "Start it with --master-key-file, or drop --without-key and guard the file.",
  });
}

/** By its header: SQLite's, and not in the write-ahead mode of a hub's live database. */
export async function isBackupFile(file: string): Promise<boolean> {
  for await (const start of systemDisk.stream(file)) {
    return Buffer.from(start.subarray(0, 15)).toString() === "SQLite format 3" && start[WRITE_MODE_AT] === 1;
  }
  return false;
}
