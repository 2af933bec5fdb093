import { createPrivateKey, generateKeyPairSync, type KeyObject } from "node:crypto";
import { sql } from "kysely";
import { z } from "zod";
import { attempt } from "../../core/attempt.ts";
import { Failure, toFailure } from "../../core/failure.ts";
import { Secret } from "../../core/secret.ts";
import { systemDisk } from "../../platform/disk.ts";
import type { Log } from "../../platform/log.ts";
import type { Rotation } from "../../protocol/backup.ts";
import { type Hub, perHub } from "../hub.ts";
import type { VaultTables } from "../secrets/tables.ts";
import { isDiskFull } from "../store/failures.ts";
import { emptyLog } from "../store/room.ts";
import type { Store } from "../store/store.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { decrypt, encrypt } from "./cipher.ts";
import {
  type KeyPlace,
  keyIn,
  masterKeyPath,
  randomKey,
  readMasterKey,
  replaceMasterKey,
  retiredKeys,
} from "./master-key.ts";

/** The hub's keys. They live in the database, so that every hub on it has the same. */
export interface Keyring {
  /** Signs grants and leases. */
  readonly signing: KeyObject;
  /** Encrypts the built-in store, the bundles and the CA's key. */
  readonly data: Buffer;
  readonly challenges: Buffer;
  /** All three, as they are stored. */
  readonly text: Secret;
}

export type KeyringRow = VaultTables["keyring"];

export const KEYRING_LOCK = "keyring";
/** While the master key is being changed, a second row holds the keys under the next one. */
export const ROW = { current: 1, next: 2 } as const;
const CONTEXT = "keyring";
const contentSchema = z.object({ format: z.literal(1), signing: z.string(), data: z.base64(), challenges: z.base64() });

export function keyPlaceOf({ settings }: Hub): KeyPlace {
  return { dataDir: settings.dataDir, masterKeyFile: settings.vault?.masterKeyFile };
}

export const keyringOf = perHub((hub) => openKeyring(hub, keyPlaceOf(hub), hub.log));

/** Makes the keys on the first start, and encrypts them if they are not. */
export async function openKeyring(store: Store, place: KeyPlace, log: Log): Promise<Keyring> {
  let replaced = false;
  const keyring = await store.write(KEYRING_LOCK, async (tx) => {
    const rows = await keyringRows(tx.db);
    const { keyring, row } = rows.length > 0 ? await unwrap(rows, place) : await generate(tx.db);
    if (row?.wrapped && row.id === ROW.current) return keyring;
    await replaceKeyring(store, tx, await protect(keyring, place));
    replaced = row !== undefined;
    if (store.dialect === "postgres" && !place.masterKeyFile && !row?.wrapped) {
      const path = masterKeyPath(place);
      log.warn(`The hub's keys are encrypted with ${path}. Keep a copy, and give one to every hub on this database.`);
    }
    return keyring;
  });
  if (replaced && store.dialect === "sqlite") await emptyLog(store.db);
  return keyring;
}

export function keyringRows(db: Db): Promise<KeyringRow[]> {
  return db.selectFrom("keyring").selectAll().orderBy("id").execute();
}

export async function replaceKeyring({ dialect }: Store, tx: Tx, row: KeyringRow): Promise<void> {
  // A deleted row would stay in PostgreSQL's file.
  await (dialect === "postgres" ? sql`truncate keyring`.execute(tx.db) : tx.db.deleteFrom("keyring").execute());
  await tx.db.insertInto("keyring").values(row).execute();
}

async function generate(db: Db): Promise<{ keyring: Keyring; row?: undefined }> {
  // A database that holds encrypted data and no keys is damaged: new keys could not read that data.
  if (await db.selectFrom("bundle_chunks").select("seq").limit(1).executeTakeFirst()) throw damaged();
  if (await db.selectFrom("enrolments").select("node_id").limit(1).executeTakeFirst()) throw damaged();
  if (await db.selectFrom("secret_versions").select("version").limit(1).executeTakeFirst()) throw damaged();
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const signing = privateKey.export({ type: "pkcs8", format: "pem" });
  return { keyring: parse(JSON.stringify({ format: 1, signing, data: randomKey(), challenges: randomKey() })) };
}

function parse(text: string): Keyring {
  const keyring = attempt(() => {
    const { signing, data, challenges } = contentSchema.parse(JSON.parse(text));
    const keys = { data: Buffer.from(data, "base64"), challenges: Buffer.from(challenges, "base64") };
    return { ...keys, signing: createPrivateKey(signing), text: new Secret(text) };
  });
  if (keyring?.data.length === 32) return keyring;
  throw damaged();
}

function damaged(): Failure {
  return new Failure("STATE_DAMAGED", "The hub's keys are damaged, or gone from its database.", {
    remedy: "Restore a backup.",
  });
}

export function wrap(keyring: Keyring, masterKey: Buffer, id: number = ROW.current): KeyringRow {
  return { id, content: encrypt(masterKey, keyring.text.reveal(), CONTEXT), wrapped: 1 };
}

/** The keys under the master key, which is made in the data folder unless there is one. */
export async function protect(keyring: Keyring, place: KeyPlace): Promise<KeyringRow> {
  const path = masterKeyPath(place);
  if (!place.masterKeyFile && !(await systemDisk.stat(path))) await systemDisk.write(path, `${randomKey()}\n`);
  const remedy = "Make one with `head -c 32 /dev/urandom | base64`, and keep a copy of it.";
  return wrap(keyring, await readMasterKey(path, remedy));
}

export interface Opened {
  readonly keyring: Keyring;
  readonly row: KeyringRow;
}

/** `orRetired` is for a backup, which may be older than the master key. */
export async function unwrap(rows: readonly KeyringRow[], place: KeyPlace, orRetired = false): Promise<Opened> {
  const clear = rows.find((row) => !row.wrapped);
  if (clear) return { keyring: parse(String(clear.content)), row: clear };
  if (rows.length === 0) throw damaged();
  const path = masterKeyPath(place);
  const remedy =
    `Copy master.key from the data folder of the hub that made or last changed it to ${path}, ` +
    "or name that key with --master-key-file.";
  const opened = openWith(rows, await readMasterKey(path, remedy));
  if (opened) return opened;
  const fact = `The master key in ${path} does not open this hub's keys.`;
  for (const retired of await retiredKeys(path)) {
    const earlier = openWith(rows, keyIn((await systemDisk.read(retired)) ?? ""));
    if (earlier && orRetired) return earlier;
    if (earlier) throw new Failure("CONFIG_INVALID", fact, { remedy: `The earlier key ${retired} does: use that.` });
  }
  throw new Failure("CONFIG_INVALID", fact, { remedy });
}

function openWith(rows: readonly KeyringRow[], masterKey: Buffer | undefined): Opened | undefined {
  for (const row of rows) {
    const text = masterKey && decrypt(masterKey, String(row.content), CONTEXT);
    if (text) return { keyring: parse(text), row };
  }
  return undefined;
}

/**
 * Changes the master key in its file. The database takes the new key before the file does, and drops the old one
 * after, so whichever the file holds after a crash opens it. Running hubs have their keys in memory.
 */
export async function rotateMasterKey(store: Store, place: KeyPlace, actor: string): Promise<Rotation> {
  const path = masterKeyPath(place);
  const text = `${randomKey()}\n`;
  const next = await store.write(KEYRING_LOCK, async (tx) => {
    const { keyring, row } = await unwrap(await keyringRows(tx.db), place);
    if (!row.wrapped) {
      throw new Failure("CONFLICT", "This hub has no master key yet.", { remedy: "Start it once, and it makes one." });
    }
    const next = wrap(keyring, keyIn(text) as Buffer, ROW.next);
    await tx.db.deleteFrom("keyring").execute();
    await tx.db
      .insertInto("keyring")
      .values([{ ...row, id: ROW.current }, next])
      .execute();
    return next;
  });
  let retired: string | undefined;
  await store.write(KEYRING_LOCK, async (tx) => {
    if (!(await keyringRows(tx.db)).some(({ content }) => content === next.content)) {
      throw new Failure("CONFLICT", "Someone else changed the master key meanwhile.", { remedy: "Use theirs." });
    }
    await replaceKeyring(store, tx, { ...next, id: ROW.current });
    retired ??= await replaceMasterKey(path, text, tx.now).catch((error: unknown) => {
      // The store then makes room, and tries again.
      if (isDiskFull(error) && store.room) throw error;
      const { code, message } = toFailure(error);
      throw new Failure(code, `Cannot replace ${path}: ${message}`, {
        remedy:
          "The key in it still works. Run this with --data-dir and --master-key-file, as a user who can write there.",
      });
    });
    tx.event({ actor, kind: "key.rotated", detail: "Changed the master key." });
  });
  if (store.dialect === "sqlite") await emptyLog(store.db);
  return { key_file: path, old_key_file: retired as string, shared: store.dialect === "postgres" };
}
