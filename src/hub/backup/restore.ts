import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { Failure } from "../../core/failure.ts";
import type { Clock } from "../../system/clock.ts";
import { systemDisk } from "../../system/disk.ts";
import type { Log } from "../../system/log.ts";
import { openStore } from "../store/store.ts";
import { type KeyringRow, protect, unwrap } from "../vault/keyring.ts";
import { copyTables, openTarget, type Source, tablesOf } from "./copy.ts";
import { databaseOf, type HubPlace, removeScratch, withScratch } from "./place.ts";
import { allRows, openSnapshot } from "./snapshot.ts";

/** Makes a new hub from a backup, whole or not at all, and gives the time at which that was taken. */
export async function restoreBackup(file: string, place: HubPlace, clock: Clock, log: Log): Promise<number> {
  const database = databaseOf(place);
  for (const path of place.databaseUrl ? [] : [database, `${database}-wal`]) {
    if (await systemDisk.stat(path)) throw occupied(path);
  }
  await systemDisk.makeFolder(place.dataDir);
  await removeScratch(place.dataDir);
  return withScratch(place.dataDir, async (scratch) => {
    // An older backup is brought up to date, and that must not alter the operator's file.
    const copy = join(scratch, "backup.db");
    await systemDisk.create(copy, systemDisk.stream(file), 0o600);
    const takenAt = checkBackup(copy, file);
    const current = await openStore(copy, clock, log);
    const tables = await tablesOf(current).finally(() => current.close());
    const staged = join(scratch, "restored.db");
    const snapshot = await openSnapshot(copy);
    await fill(place.databaseUrl ?? staged, { snapshot, tables }, place, clock, log).finally(() => snapshot.close());
    if (!place.databaseUrl) {
      await systemDisk.chmod(staged, 0o600);
      // A link, unlike a rename, cannot replace the database of a hub that has started meanwhile.
      await systemDisk.hardLink(staged, database);
      await systemDisk.sync(place.dataDir);
    }
    return takenAt;
  });
}

async function fill(
  location: string,
  from: Omit<Source, "keyring">,
  place: HubPlace,
  clock: Clock,
  log: Log,
): Promise<void> {
  const [saved] = (await allRows(from.snapshot, "keyring")) as [KeyringRow];
  const opened = await unwrap(saved, place);
  const store = await openTarget(location, clock, log);
  const filled = store.write("keyring", async (tx) => {
    if (await tx.db.selectFrom("keyring").select("id").executeTakeFirst()) throw occupied("That database");
    const keyring = saved.wrapped ? saved : await protect(opened, place, store.dialect);
    await copyTables({ ...from, keyring }, store, tx);
  });
  await filled.finally(() => store.close());
}

function checkBackup(copy: string, name: string): number {
  const database = new DatabaseSync(copy);
  try {
    const whole = database.prepare("pragma integrity_check").get()?.integrity_check === "ok";
    const takenAt = database.prepare("select taken_at from restores, keyring").get()?.taken_at;
    if (whole && typeof takenAt === "number") return takenAt;
  } catch {
    // Whatever SQLite makes of it, the answer is the same.
  } finally {
    database.close();
  }
  throw new Failure("INPUT_INVALID", `${name} is damaged, or is not a backup of a hub.`, {
    remedy: "Give a file that `tugd hub backup` wrote.",
  });
}

function occupied(what: string): Failure {
  return new Failure("CONFLICT", `${what} already holds a hub, and a restore overwrites nothing.`, {
    remedy: "Restore into a new data folder or an empty database.",
  });
}
