import { randomBytes } from "node:crypto";
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Kysely, sql } from "kysely";
import { expect, onTestFinished, test, vi } from "vitest";
import { inspectBundle } from "../../src/bundle/unpack.ts";
import { databaseOf } from "../../src/hub/backup/place.ts";
import { restoreBackup } from "../../src/hub/backup/restore.ts";
import { sealPlainChunks } from "../../src/hub/bundles/plain-archives.ts";
import { keyringOf, openKeyring, rotateMasterKey } from "../../src/hub/keys/keyring.ts";
import { migrate } from "../../src/hub/store/migrate.ts";
import { migrations } from "../../src/hub/store/schema.ts";
import { openStore, type Store } from "../../src/hub/store/store.ts";
import { systemClock } from "../../src/platform/clock.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { silentLog } from "../../src/platform/log.ts";
import { tempDir } from "../lab/index.ts";
import { addNode, type Bundle, bundleOf, publish, stackPath } from "./fleet.ts";
import { onBothDatabases, type TestHub } from "./harness.ts";

const CHUNK = 512 * 1024;
const pathOf = (bundle: Bundle) => `${stackPath(bundle.stack)}/bundles/${bundle.sha}`;
const keyFileOf = ({ dataDir }: { dataDir: string }) => join(dataDir, "master.key");

/** Pieces from all over an archive, any of which would give a copy of it away. */
const scrapsOf = ({ archive }: Bundle) =>
  [20, archive.length >> 1, archive.length - 60].map((at) => archive.subarray(at, at + 32));

async function backUp(hub: TestHub, request = {}) {
  return join(tempDir({ backup: (await hub.call("POST", "/v1/backup", request)).bytes }), "backup");
}

onBothDatabases("what a hub stores", (open, dialect) => {
  /** Every file of the database: on PostgreSQL those of its tables, for its write-ahead log is the server's. */
  async function filesOf({ hub, dataDir }: TestHub): Promise<Buffer[]> {
    if (dialect === "sqlite") return readdirSync(dataDir).map((name) => readFileSync(join(dataDir, name)));
    await sql`checkpoint`.execute(hub.db);
    const { rows } = await sql<{ dir: string }>`select current_setting('data_directory') || '/base/' || oid as dir
      from pg_database where datname = current_database()`.execute(hub.db);
    return readdirSync(rows[0].dir).map((name) => readFileSync(join(rows[0].dir, name)));
  }
  const holding = (files: Buffer[], scraps: (Buffer | string)[]) =>
    scraps.filter((scrap) => files.some((file) => file.includes(scrap))).length;

  /** Turns a new hub's database into one as tugd 0.1 left it, with these bundles. */
  async function asReleased(bundles: Bundle[], removed: Bundle) {
    const hub = await open();
    const keyring = await keyringOf(hub.hub);
    await hub.close();
    const store = await openStore(databaseOf(hub.same), systemClock, silentLog, { asItIs: true });
    const db = store.db as unknown as Kysely<Record<string, Record<string, unknown>>>;
    if (dialect === "sqlite") await sql`pragma secure_delete = off`.execute(db);
    await db.schema.alterTable("bundle_chunks").dropColumn("seal").execute();
    if (dialect === "postgres") {
      await sql`alter index sealed_chunks_key rename to bundle_chunks_key`.execute(db);
      await db.updateTable("keyring").set({ content: keyring.text.reveal(), wrapped: 0 }).execute();
      rmSync(keyFileOf(hub));
    }
    await db.deleteFrom("migrations").where("name", "=", "bundles-encrypted-1").execute();
    for (const { sha, archive } of [removed, ...bundles]) {
      for (let seq = 0; seq * CHUNK < archive.length; seq++) {
        const data = archive.subarray(seq * CHUNK, (seq + 1) * CHUNK);
        await db.insertInto("bundle_chunks").values({ archive_id: sha, seq, written_at: Date.now(), data }).execute();
      }
      if (sha === removed.sha) continue;
      const manifest = JSON.stringify((await inspectBundle([archive] as never)).manifest);
      const row = { sha, archive_id: sha, manifest, size_bytes: archive.length, uploaded_at: Date.now() };
      await db
        .insertInto("bundles")
        .values({ env_id: "default", stack: "shop", signed: 0, ...row })
        .execute();
    }
    await db.deleteFrom("bundle_chunks").where("archive_id", "=", removed.sha).execute();
    await store.close();
    return hub;
  }

  test("no bundle and no key can be read from its files, or from a backup without the key", async () => {
    const hub = await open();
    const bundles = [await bundleOf("1"), await bundleOf("2", { "blob.bin": randomBytes(3 * CHUNK) })];
    for (const bundle of bundles) await publish(hub, bundle);
    const files = [...(await filesOf(hub)), readFileSync(await backUp(hub, { without_key: true }))];
    expect(holding(files, [bundles[0].sha])).toBe(1);
    expect(holding(files, [...bundles.flatMap(scrapsOf), "PRIVATE KEY"])).toBe(0);
    expect(statSync(keyFileOf(hub)).mode & 0o777).toBe(0o600);
  });

  test("the bundles and keys that tugd 0.1 stored are encrypted, also across a crash, and leave no trace", async () => {
    const bundles = [await bundleOf("1"), await bundleOf("2", { "blob.bin": randomBytes(3 * CHUNK) })];
    const removed = await bundleOf("3", { "blob.bin": randomBytes(CHUNK) });
    const old = await asReleased(bundles, removed);
    const store = await openStore(databaseOf(old.same), systemClock, silentLog, { asItIs: true });
    const scraps = [...bundles, removed].flatMap(scrapsOf);
    expect(holding(await filesOf({ hub: store, dataDir: old.dataDir } as never), scraps)).toBeGreaterThan(6);
    await migrate(store, migrations);
    const { data } = await openKeyring(store, old, silentLog);
    await expect(sealPlainChunks(crashing(store, 3, "before"), data)).rejects.toThrow("crash");
    await store.close();

    const [hub] = await Promise.all([open(old.same), dialect === "postgres" && open(old.same)]);
    for (const bundle of bundles)
      expect((await hub.call("GET", pathOf(bundle))).bytes.equals(bundle.archive)).toBe(true);
    expect(holding(await filesOf(hub), [...scraps, "PRIVATE KEY"])).toBe(0);
    expect((await hub.call("POST", "/v1/backup", { without_key: true })).status).toBe(200);
  });

  test("many downloads at once each get the whole bundle, and share the reading of it", async () => {
    const hub = await open({ clock: { ...systemClock, elapsed: () => 0 } });
    const bundle = await bundleOf("1", { "blob.bin": randomBytes(3 * CHUNK) });
    await publish(hub, bundle);
    const chunks = await hub.hub.db.selectFrom("bundle_chunks").select("seq").execute();
    const reads = vi.spyOn(hub.hub.db, "selectFrom");
    const replies = await Promise.all(Array.from({ length: 20 }, () => hub.call("GET", pathOf(bundle))));
    expect(replies.filter(({ bytes }) => bytes.equals(bundle.archive))).toHaveLength(20);
    expect(reads.mock.calls.filter(([table]) => table === "bundle_chunks")).toHaveLength(chunks.length);
  });

  test("a damaged bundle is named to the node and by a restore, and publishing it again mends it", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const bundle = await bundleOf("1", { "blob.bin": randomBytes(3 * CHUNK) });
    const fetched = () => node.call("GET", `/v1/agent/bundles/${bundle.sha}`);
    const { db } = hub.hub;
    for (const harm of [
      db
        .updateTable("bundle_chunks")
        .set({ data: randomBytes(100) })
        .where("seq", "=", 0),
      db.deleteFrom("bundle_chunks").where("seq", "=", 0),
      db.updateTable("bundles").set({ size_bytes: bundle.archive.length + 1 }),
    ]) {
      await publish(hub, bundle);
      expect((await fetched()).bytes.equals(bundle.archive)).toBe(true);
      await harm.execute();
      hub.advance(10_000);
      await fetched().catch(() => undefined);
      expect((await fetched()).body.detail).toMatch(/is damaged; publish it again/);
    }

    const [file, place] = [await backUp(hub), { dataDir: tempDir() }];
    await expect(restoreBackup(file, place, systemClock, silentLog)).rejects.toThrow(
      `default/shop ${bundle.sha.slice(0, 12)}`,
    );
    expect(readdirSync(place.dataDir)).toEqual([]);
    await restoreBackup(file, place, systemClock, silentLog, { allowDamaged: true });
    expect(existsSync(join(place.dataDir, "hub.db"))).toBe(true);
    await publish(hub, bundle);
    await restoreBackup(await backUp(hub), { dataDir: tempDir() }, systemClock, silentLog);
    expect(await db.selectFrom("bundle_chunks").select("archive_id").distinct().execute()).toHaveLength(1);
  });

  test("a new master key opens everything, the old one only earlier backups, and the hub serves on", async () => {
    const hub = await open();
    const bundle = await bundleOf("1");
    await publish(hub, bundle);
    const oldKey = readFileSync(keyFileOf(hub));
    const { content } = await hub.hub.db.selectFrom("keyring").selectAll().executeTakeFirstOrThrow();
    const earlier = await backUp(hub, { without_key: true });

    const { old_key_file } = await hub.ok("POST", "/v1/master-key/rotate");
    expect(readFileSync(old_key_file)).toEqual(oldKey);
    expect(readFileSync(keyFileOf(hub))).not.toEqual(oldKey);
    expect(holding(await filesOf(hub), [content.slice(-40)])).toBe(0);
    const later = await backUp(hub, { without_key: true });
    await hub.close();
    const withKey = (masterKeyFile: string) => ({ dataDir: tempDir(), masterKeyFile });
    await expect(open({ ...hub.same, vault: { masterKeyFile: old_key_file } })).rejects.toThrow(/does not open/);
    await expect(restoreBackup(later, withKey(old_key_file), systemClock, silentLog)).rejects.toThrow(/does not open/);
    for (const key of [old_key_file, keyFileOf(hub)])
      await restoreBackup(earlier, withKey(key), systemClock, silentLog);
    expect((await (await open(hub.same)).call("GET", pathOf(bundle))).bytes.equals(bundle.archive)).toBe(true);
  });

  test("after a crash at any step of a rotation, the key in the file starts the hub, and rotates again", async () => {
    const first = await open();
    const trust = await first.ok("GET", "/v1/vault");
    const { data } = await keyringOf(first.hub);
    const { rename } = systemDisk;
    onTestFinished(() => void vi.restoreAllMocks());
    const atRename = (count: number, when: "before" | "after") => {
      vi.spyOn(systemDisk, "rename").mockImplementation(async (from, to) => {
        if (--count !== 0 || when === "after") await rename(from, to);
        if (count === 0) throw new Error("crash");
      });
      return first.hub;
    };
    for (const when of ["before", "after"] as const) {
      for (const count of [1, 2]) {
        for (const prepare of [() => crashing(first.hub, count, when), () => atRename(count, when)]) {
          for (const restart of [false, true]) {
            await expect(rotateMasterKey(prepare(), first, "test")).rejects.toThrow("crash");
            vi.restoreAllMocks();
            expect((await first.ok("GET", "/v1/fleet")).warnings).toEqual([]);
            if (restart) expect((await openKeyring(first.hub, first, silentLog)).data).toEqual(data);
          }
        }
      }
    }
    const outcomes = await Promise.allSettled([1, 2, 3].map(() => rotateMasterKey(first.hub, first, "test")));
    expect(outcomes.map(({ status }) => status)).toContain("fulfilled");
    expect(await first.hub.db.selectFrom("keyring").select("id").execute()).toHaveLength(1);
    await first.close();
    expect(await (await open(first.same)).ok("GET", "/v1/vault")).toEqual(trust);
  });

  test.runIf(dialect === "postgres")(
    "another hub is told which key to copy, at first and after a rotation",
    async () => {
      const first = await open();
      const second = { dataDir: tempDir({ "admin.token": first.adminToken }), databaseUrl: first.same.databaseUrl };
      const copyIt = {
        code: "CONFIG_INVALID",
        remedy: expect.stringMatching(`Copy master.key .* to ${second.dataDir}`),
      };
      await expect(open(second)).rejects.toMatchObject(copyIt);
      expect(existsSync(keyFileOf(second))).toBe(false);
      copyFileSync(keyFileOf(first), keyFileOf(second));
      const running = await open(second);

      await first.ok("POST", "/v1/master-key/rotate");
      await publish(running, await bundleOf("1"));
      await restoreBackup(await backUp(running), { dataDir: tempDir() }, systemClock, silentLog);
      expect((await running.ok("GET", "/v1/fleet")).warnings).toEqual([expect.stringContaining("cannot start again")]);
      await expect(open(second)).rejects.toMatchObject(copyIt);
      copyFileSync(keyFileOf(first), keyFileOf(second));
      expect((await (await open(second)).ok("GET", "/v1/fleet")).warnings).toEqual([]);
    },
  );

  test("a database that is empty or gone, where a hub has run, is damage and not a new hub", async () => {
    const hub = await open();
    const file = await backUp(hub);
    if (dialect === "postgres") await sql`drop schema public cascade; create schema public`.execute(hub.hub.db);
    await hub.close();
    const key = readFileSync(keyFileOf(hub));
    const refused = () =>
      expect(open(hub.same)).rejects.toMatchObject({ code: "STATE_DAMAGED", remedy: expect.stringMatching(/restore/) });
    if (dialect === "sqlite") {
      for (const name of readdirSync(hub.dataDir)) if (name !== "master.key") rmSync(join(hub.dataDir, name));
      await refused();
      writeFileSync(join(hub.dataDir, "hub.db"), "");
      const given = { ...hub.same, vault: { masterKeyFile: keyFileOf(hub) } };
      await expect(open(given)).rejects.toMatchObject({ code: "STATE_DAMAGED" });
    }
    for (const _ of [1, 2]) await refused();
    await restoreBackup(file, hub.same, systemClock, silentLog);
    expect(readFileSync(keyFileOf(hub))).toEqual(key);
    expect((await (await open(hub.same)).ok("GET", "/v1/restore")).taken_at).toEqual(expect.any(Number));
  });
});

/** A store whose user dies just before or after the commit of its `count`th write. */
function crashing(store: Store, count: number, when: "before" | "after"): Store {
  return {
    ...store,
    async write(keys, work, options) {
      const isLast = --count === 0;
      const result = await store.write(
        keys,
        async (tx) => {
          const done = await work(tx);
          if (isLast && when === "before") throw new Error("crash");
          return done;
        },
        options,
      );
      if (isLast) throw new Error("crash");
      return result;
    },
  };
}
