import { Failure } from "../../core/failure.ts";
import type { Hub } from "../hub.ts";
import { decrypt, encrypt } from "../keys/cipher.ts";
import { keyringOf } from "../keys/keyring.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { usesOf } from "./node-secrets.ts";
import { type SecretRef, type SecretStore, type SecretVersion, VERSIONS_KEPT } from "./secret-store.ts";
import type { VaultTables } from "./tables.ts";

type Row = VaultTables["secret_versions"];

async function refuseTooManySecrets(hub: Hub, db: Db, envId: string): Promise<void> {
  const limit = hub.settings.limits.secrets_per_env;
  const paths = db.selectFrom("secret_versions").select("path").distinct().where("env_id", "=", envId);
  const last = paths.limit(1).offset(limit - 1);
  if (!(await last.executeTakeFirst())) return;
  throw new Failure("TOO_LARGE", `An environment may have at most ${limit} secrets.`, {
    remedy: "Delete every version of some, or raise `secrets_per_env` with `tugd hub serve --limit`.",
  });
}

async function usedBytes(db: Db): Promise<number> {
  const { used } = await db
    .selectFrom("secret_versions")
    .select((eb) => eb.fn.sum<number>(eb.fn("octet_length", ["content"])).as("used"))
    .executeTakeFirstOrThrow();
  return used;
}

/** Erases deleted versions to make room. If that is not enough, the refusal rolls the erasing back too. */
async function fitInStore(hub: Hub, tx: Tx): Promise<void> {
  const limit = hub.settings.limits.secret_store_bytes;
  await tx.lock("secret-store");
  if ((await usedBytes(tx.db)) <= limit) return;
  await tx.db.updateTable("secret_versions").set({ content: null }).where("deleted_at", "is not", null).execute();
  if ((await usedBytes(tx.db)) <= limit) return;
  throw new Failure("TOO_LARGE", `The hub's secrets, with their versions, would take more than ${limit} bytes.`, {
    remedy: "Delete old versions, or raise `secret_store_bytes` with `tugd hub serve --limit`.",
  });
}

/** Those up to `last`, but none that a node's bundle pins: it could not be deployed again. */
async function dropVersions(db: Db, ref: SecretRef, last: number): Promise<void> {
  const entries = (await usesOf(db, { envId: ref.envId })).flatMap((use) => use.entries);
  const pinned = new Set(entries.flatMap(({ path, version }) => (path === ref.path && version ? [version] : [])));
  await db
    .deleteFrom("secret_versions")
    .where((eb) => eb.and(keyOf(ref)))
    .where("version", "<=", last)
    .$if(pinned.size > 0, (query) => query.where("version", "not in", [...pinned]))
    .execute();
}

export function builtinSecrets(hub: Hub): SecretStore {
  return {
    async paths(envId) {
      const rows = await hub.db
        .selectFrom("secret_versions")
        .select("path")
        .distinct()
        .where("env_id", "=", envId)
        .execute();
      return rows.map((row) => row.path);
    },
    async read(ref, version) {
      const row = await findVersion(hub.db, ref, version);
      return row && opened(hub, row);
    },
    async write(ref, version, fields, event) {
      const place = { env_id: ref.envId, path: ref.path, version };
      const content = encrypt((await keyringOf(hub)).data, JSON.stringify(fields), contextOf(place));
      return hub.write(lockOf(ref), async (tx) => {
        if (((await findVersion(tx.db, ref))?.version ?? 0) !== version - 1) return false;
        if (version === 1) await refuseTooManySecrets(hub, tx.db, ref.envId);
        await tx.db
          .insertInto("secret_versions")
          .values({ ...place, content, created_at: tx.now })
          .execute();
        if (version > VERSIONS_KEPT) await dropVersions(tx.db, ref, version - VERSIONS_KEPT);
        await fitInStore(hub, tx);
        tx.event(event);
        return true;
      });
    },
    delete: (ref, version, event) =>
      hub.write(lockOf(ref), async (tx) => {
        if (version === "all")
          await tx.db
            .deleteFrom("secret_versions")
            .where((eb) => eb.and(keyOf(ref)))
            .execute();
        else {
          await tx.db
            .updateTable("secret_versions")
            .set({ deleted_at: tx.now })
            .where((eb) => eb.and({ ...keyOf(ref), version }))
            .execute();
        }
        tx.event(event);
      }),
    undelete: (ref, version, event) =>
      hub.write(lockOf(ref), async (tx) => {
        const shown = await tx.db
          .updateTable("secret_versions")
          .set({ deleted_at: null })
          .where((eb) => eb.and({ ...keyOf(ref), version }))
          .where("content", "is not", null)
          .returning("version")
          .executeTakeFirst();
        if (shown) tx.event(event);
        return shown !== undefined;
      }),
  };
}

export function findVersion(db: Db, ref: SecretRef, version?: number): Promise<Row | undefined> {
  return db
    .selectFrom("secret_versions")
    .selectAll()
    .where((eb) => eb.and({ ...keyOf(ref), ...(version ? { version } : {}) }))
    .orderBy("version", "desc")
    .limit(1)
    .executeTakeFirst();
}

export async function opened(hub: Hub, row: Row): Promise<SecretVersion> {
  const content = row.deleted_at === null ? row.content : null;
  const text = content === null ? null : decrypt((await keyringOf(hub)).data, content, contextOf(row));
  if (text === undefined) {
    throw new Failure(
      "VAULT_UNAVAILABLE",
      `Version ${row.version} of the secret ${row.path} is damaged in the hub's database.`,
      {
        remedy: "Restore a backup, or delete it with `--all-versions` and set it again.",
      },
    );
  }
  return { version: row.version, fields: text === null ? undefined : JSON.parse(text), createdAt: row.created_at };
}

function keyOf({ envId, path }: SecretRef): Pick<Row, "env_id" | "path"> {
  return { env_id: envId, path };
}

function lockOf({ envId, path }: SecretRef): string {
  return `secret:${envId}/${path}`;
}

function contextOf({ env_id, path, version }: Pick<Row, "env_id" | "path" | "version">): string {
  return JSON.stringify([env_id, path, version]);
}
