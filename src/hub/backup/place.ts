import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { Failure } from "../../core/failure.ts";
import type { Clock } from "../../platform/clock.ts";
import { systemDisk } from "../../platform/disk.ts";
import type { Log } from "../../platform/log.ts";
import { ADMIN_TOKEN_FILE } from "../auth/tokens.ts";
import { type KeyPlace, masterKeyPath } from "../keys/master-key.ts";
import { openStore, type Store } from "../store/store.ts";

/** Where a hub keeps all that it has. */
export interface HubPlace extends KeyPlace {
  readonly databaseUrl?: string | undefined;
}

const DATABASE_FILE = "hub.db";
const SCRATCH_PREFIX = ".backup-";

export function databaseOf({ dataDir, databaseUrl }: HubPlace): string {
  return databaseUrl ?? join(dataDir, DATABASE_FILE);
}

/** Opens a hub's database, or makes a new hub's. It makes none where there has been one. */
export async function openHubStore(place: HubPlace, clock: Clock, log: Log, reserveBytes = 0): Promise<Store> {
  const file = place.databaseUrl ? undefined : await systemDisk.stat(databaseOf(place));
  const isBlank = file?.kind === "file" && file.size === 0;
  // A key may be handed to a hub before its first start; one that it has made itself proves a start.
  const keyTells = !place.databaseUrl && (!place.masterKeyFile || isBlank);
  let ifEmpty: Failure | undefined;
  for (const trace of [join(place.dataDir, ADMIN_TOKEN_FILE), ...(keyTells ? [masterKeyPath(place)] : [])]) {
    if (await systemDisk.stat(trace)) ifEmpty = lostDatabase(place, file ? "empty" : "missing", trace);
  }
  // Before SQLite sees it, for it would delete the write-ahead log of an empty file.
  if (ifEmpty && !place.databaseUrl && (!file || isBlank)) throw ifEmpty;
  return openStore(databaseOf(place), clock, log, { ifEmpty, reserveBytes });
}

function lostDatabase(place: HubPlace, state: string, trace: string): Failure {
  const what = place.databaseUrl ? "The PostgreSQL database is empty" : `${databaseOf(place)} is ${state}`;
  return new Failure("STATE_DAMAGED", `${what}, but ${trace} shows that a hub has run here.`, {
    remedy:
      "Check --data-dir and --database-url, or restore a backup with `tugd hub restore`. " +
      "For a new hub, which knows no node or secret, use an empty data folder; a key of your own goes in --master-key-file.",
  });
}

/** Opens a hub's database as it is, whichever version serves it. */
export async function openExistingStore(place: HubPlace, clock: Clock, log: Log): Promise<Store> {
  if (!place.databaseUrl && !(await systemDisk.stat(databaseOf(place)))?.size) throw noDatabase(place);
  return openStore(databaseOf(place), clock, log, { ifEmpty: noDatabase(place), asItIs: true });
}

export function noDatabase({ dataDir, databaseUrl }: HubPlace): Failure {
  return new Failure("NOT_FOUND", databaseUrl ? "That database holds no hub." : `${dataDir} holds no hub's database.`, {
    remedy: "Name the hub's --data-dir, and its --database-url if it has one.",
  });
}

/** A private folder for the length of `work`: what passes through it holds the hub's keys. */
export async function withScratch<T>(parent: string, work: (folder: string) => Promise<T>): Promise<T> {
  const folder = join(parent, `${SCRATCH_PREFIX}${process.pid}-${randomBytes(4).toString("hex")}`);
  await systemDisk.makeFolder(folder);
  try {
    return await work(folder);
  } finally {
    await systemDisk.remove(folder);
  }
}

/** Removes what a killed backup or restore left behind. */
export async function removeScratch(parent: string): Promise<void> {
  for (const name of await systemDisk.list(parent)) {
    if (!name.startsWith(SCRATCH_PREFIX)) continue;
    const pid = Number.parseInt(name.slice(SCRATCH_PREFIX.length), 10);
    if (pid === process.pid || !(await systemDisk.stat(`/proc/${pid}`))) await systemDisk.remove(join(parent, name));
  }
}
