import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { Failure, isFailure, messageOf } from "../../core/failure.ts";
import { printable, shortSha, someOf } from "../../core/text.ts";
import type { Clock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import type { Log } from "../../platform/log.ts";
import { inspectArchive } from "../bundles/archives.ts";
import { sealPlainChunks } from "../bundles/plain-archives.ts";
import { KEYRING_LOCK, type Keyring, keyringRows, protect, unwrap } from "../keys/keyring.ts";
import { isDatabaseAway, isDiskFull, openFailure } from "../store/failures.ts";
import { openStore, type Store } from "../store/store.ts";
import { isAltered, notABackup, requireUncut } from "./backup-file.ts";
import { copyTables, openTarget } from "./copy.ts";
import { databaseOf, type HubPlace, removeScratch, withScratch } from "./place.ts";
import { openSnapshot } from "./snapshot.ts";

const NAMES_SHOWN = 20;

export interface RestoreOptions {
  /** Go on although bundles are damaged, or the checksum is wrong. */
  readonly allowDamaged?: boolean | undefined;
}

/** Makes a new hub from a backup, whole or not at all, and gives the time at which that was taken. */
export async function restoreBackup(
  file: string,
  place: HubPlace,
  clock: Clock,
  log: Log,
  { allowDamaged }: RestoreOptions = {},
): Promise<number> {
  const database = databaseOf(place);
  const ownFiles = place.databaseUrl ? [] : [database, `${database}-wal`];
  for (const path of ownFiles) if ((await systemDisk.stat(path))?.size) throw occupied(path);
  await systemDisk.makeFolder(place.dataDir);
  await removeScratch(place.dataDir);
  return withScratch(place.dataDir, async (scratch) => {
    // An older backup is brought up to date, and that must not alter the operator's file.
    const copy = join(scratch, "backup.db");
    await systemDisk.create(copy, systemDisk.stream(file), 0o600);
    await requireUncut(copy, file);
    const isChanged = await isAltered(copy);
    const takenAt = checkBackup(copy, file);
    const blame = (error: unknown): never => {
      throw failureOf(error, file, place);
    };
    const { keyring, damaged } = await prepare(copy, place, clock, log).catch(blame);
    judgeDamage(file, damaged, isChanged, allowDamaged ? log : undefined);
    const staged = join(scratch, "restored.db");
    await fill(place.databaseUrl ?? staged, copy, keyring, place, clock, log).catch(blame);
    if (!place.databaseUrl) {
      await systemDisk.chmod(staged, 0o600);
      if ((await systemDisk.stat(database))?.size === 0) await systemDisk.remove(database);
      // A link, unlike a rename, cannot replace the database of a hub that has started meanwhile.
      await systemDisk.hardLink(staged, database);
      await systemDisk.sync(place.dataDir);
    }
    return takenAt;
  });
}

function checkBackup(copy: string, name: string): number {
  const database = new DatabaseSync(copy);
  try {
    // tugd makes none of these, and reading the file would run them.
    const code = database.prepare("select 1 from sqlite_master where type in ('view', 'trigger')").get();
    const whole = !code && database.prepare("pragma integrity_check").get()?.integrity_check === "ok";
    const takenAt = whole && database.prepare("select taken_at from restores, keyring").get()?.taken_at;
    if (typeof takenAt === "number" && new Date(takenAt).getTime() === takenAt) return takenAt;
  } catch {
    // Whatever SQLite makes of it, the answer is the same.
  } finally {
    database.close();
  }
  throw notABackup(name);
}

/** Brings the copy up to date, so that no unencrypted bundle reaches the new database, and reads every bundle. */
async function prepare(
  copy: string,
  place: HubPlace,
  clock: Clock,
  log: Log,
): Promise<{ keyring: Keyring; damaged: string[] }> {
  const store = await openStore(copy, clock, log).catch((error: unknown) => {
    throw isFailure(error, "FILE_ACCESS") ? error.cause : error;
  });
  try {
    const { keyring } = await unwrap(await keyringRows(store.db), place, true);
    await sealPlainChunks(store, keyring.data);
    return { keyring, damaged: await damagedBundles(store, keyring) };
  } finally {
    await store.close();
  }
}

async function damagedBundles({ db }: Store, { data }: Keyring): Promise<string[]> {
  const damaged: string[] = [];
  for (const bundle of await db.selectFrom("bundles").selectAll().orderBy("env_id").orderBy("stack").execute()) {
    if (await inspectArchive(db, data, bundle)) continue;
    damaged.push(printable(`${bundle.env_id}/${bundle.stack} ${shortSha(bundle.sha)}`.slice(0, 200)));
  }
  return damaged;
}

/** With a `log`, damage is only named there. */
function judgeDamage(file: string, bundles: readonly string[], isChanged: boolean, log: Log | undefined): void {
  if (bundles.length === 0 && !isChanged) return;
  const [fact, after] =
    bundles.length > 0
      ? [`These bundles in ${file} are damaged: ${someOf(bundles, NAMES_SHOWN)}.`, "publish each again, which mends it"]
      : [`${file} is damaged, or was changed after it was written.`, "check what the hub holds"];
  if (log) log.warn(`${fact} Once the hub runs, ${after}.`);
  else {
    const remedy = `Use another backup, or add --allow-damaged and then ${after}.`;
    throw new Failure("INPUT_INVALID", fact, { remedy });
  }
}

async function fill(
  location: string,
  copy: string,
  keyring: Keyring,
  place: HubPlace,
  clock: Clock,
  log: Log,
): Promise<void> {
  // The upgrade of a hub that is there already is not this command's to make.
  if (place.databaseUrl) await refuseOccupied(await openStore(location, clock, log, { asItIs: true }));
  const store = await openTarget(location, clock, log);
  const snapshot = await openSnapshot(copy);
  const filled = store.write(
    KEYRING_LOCK,
    async (tx) => {
      if ((await keyringRows(tx.db)).length > 0) throw occupied("That database");
      await copyTables(snapshot, store, tx, clock);
      await tx.db
        .insertInto("keyring")
        .values(await protect(keyring, place))
        .execute();
    },
    { unbounded: true },
  );
  await filled.finally(() => Promise.all([snapshot.close(), store.close()]));
}

async function refuseOccupied(store: Store): Promise<void> {
  const rows = await keyringRows(store.db).catch(() => []);
  await store.close();
  if (rows.length > 0) throw occupied("That database");
}

/** What is neither the new database's fault nor the master key's is the backup's. */
function failureOf(error: unknown, file: string, place: HubPlace): unknown {
  if (isDiskFull(error)) {
    const remedy = `A restore needs twice the size of the backup: in ${place.dataDir}, or once there and once in PostgreSQL.`;
    return new Failure("DISK_FULL", `There is no room for the restore (${messageOf(error)}).`, { remedy });
  }
  if (isFailure(error)) return error.code === "STATE_DAMAGED" ? notABackup(file) : error;
  if (isDatabaseAway(error)) return openFailure(error, place.databaseUrl ? undefined : databaseOf(place));
  return error instanceof Error && "syscall" in error ? error : notABackup(file);
}

function occupied(what: string): Failure {
  return new Failure("CONFLICT", `${what} already holds a hub, and a restore overwrites nothing.`, {
    remedy: "Restore into a new data folder or an empty database.",
  });
}
