import { createHash, createPrivateKey, generateKeyPairSync, type KeyObject, randomBytes } from "node:crypto";
import { join } from "node:path";
import { z } from "zod";
import { Failure } from "../../core/failure.ts";
import { decodeText } from "../../core/text.ts";
import { systemDisk } from "../../system/disk.ts";
import { perHub } from "../hub.ts";
import type { Store } from "../store/store.ts";
import { decrypt, encrypt } from "./cipher.ts";
import type { VaultTables } from "./tables.ts";

/** The hub's keys. They live in the database, so that every hub on it has the same. */
export interface Keyring {
  /** Signs grants and leases. */
  readonly signing: KeyObject;
  /** Encrypts the built-in store. */
  readonly data: Buffer;
  readonly challenges: Buffer;
}

export interface KeyPlace {
  readonly dataDir: string;
  readonly masterKeyFile?: string | undefined;
}

export type KeyringRow = VaultTables["keyring"];

const MIN_MASTER_KEY_CHARS = 32;
const CONTEXT = "keyring";
const contentSchema = z.object({ format: z.literal(1), signing: z.string(), data: z.string(), challenges: z.string() });

export const keyringOf = perHub((hub) =>
  openKeyring(hub, { dataDir: hub.settings.dataDir, masterKeyFile: hub.settings.vault?.masterKeyFile }),
);

/** Makes the keys on the first start. */
export async function openKeyring(store: Store, place: KeyPlace): Promise<Keyring> {
  const row = await store.write("keyring", async (tx) => {
    const found = await tx.db.selectFrom("keyring").selectAll().executeTakeFirst();
    if (found?.wrapped) return found;
    const kept = await protect(found ?? { id: 1, content: generate(), wrapped: 0 }, place, store.dialect);
    await tx.db.deleteFrom("keyring").execute();
    await tx.db.insertInto("keyring").values(kept).execute();
    return kept;
  });
  const content = contentSchema.parse(JSON.parse((await unwrap(row, place)).content));
  return {
    signing: createPrivateKey(content.signing),
    data: Buffer.from(content.data, "base64"),
    challenges: Buffer.from(content.challenges, "base64"),
  };
}

function generate(): string {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const signing = privateKey.export({ type: "pkcs8", format: "pem" });
  return JSON.stringify({ format: 1, signing, data: randomKey(), challenges: randomKey() });
}

function randomKey(): string {
  return randomBytes(32).toString("base64");
}

/** Hubs on PostgreSQL share nothing else, so there a master key is used only if the operator gives one to each. */
export async function protect(row: KeyringRow, place: KeyPlace, dialect: Store["dialect"]): Promise<KeyringRow> {
  if (row.wrapped || (dialect === "postgres" && !place.masterKeyFile)) return row;
  const path = masterKeyPath(place);
  if (!place.masterKeyFile && !(await systemDisk.stat(path))) await systemDisk.write(path, `${randomKey()}\n`);
  const remedy = "Make one with `head -c 32 /dev/urandom | base64`, and keep a copy of it.";
  return { ...row, content: encrypt(await readMasterKey(path, remedy), row.content, CONTEXT), wrapped: 1 };
}

export async function unwrap(row: KeyringRow, place: KeyPlace): Promise<KeyringRow> {
  if (!row.wrapped) return row;
  const path = masterKeyPath(place);
  const remedy = "Give --master-key-file the key that this hub's keys were encrypted with, or restore a backup.";
  const content = decrypt(await readMasterKey(path, remedy), row.content, CONTEXT);
  if (content) return { ...row, content, wrapped: 0 };
  throw new Failure("CONFIG_INVALID", `The master key in ${path} does not open this hub's keys.`, { remedy });
}

function masterKeyPath({ dataDir, masterKeyFile }: KeyPlace): string {
  return masterKeyFile ?? join(dataDir, "master.key");
}

async function readMasterKey(path: string, remedy: string): Promise<Buffer> {
  const content = await systemDisk.read(path);
  const text = decodeText(content ?? "").trim();
  if (text.length >= MIN_MASTER_KEY_CHARS) return createHash("sha256").update(text).digest();
  const fault = content ? `has fewer than ${MIN_MASTER_KEY_CHARS} characters` : "is missing";
  throw new Failure("CONFIG_INVALID", `The master key ${path} ${fault}.`, { remedy });
}
