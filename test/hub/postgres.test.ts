import { join } from "node:path";
import { sql } from "kysely";
import pg from "pg";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { createAuthority, issueServerCertificate } from "../../src/hub/http/tls/own-certificate.ts";
import { migrate } from "../../src/hub/store/migrate.ts";
import { migrations } from "../../src/hub/store/schema.ts";
import { openStore } from "../../src/hub/store/store.ts";
import { systemClock } from "../../src/platform/clock.ts";
import { silentLog } from "../../src/platform/log.ts";
import { siblingOf } from "../lab/components.mjs";
import { describeWith, type Postgres, run, startPostgres, tempDir, until } from "../lab/index.ts";
import { addNode, bundleOf, publish } from "./fleet.ts";
import { type HubOptions, openTestHub } from "./harness.ts";

describeWith(["pgbouncer"], "a hub on PostgreSQL", () => {
  let postgres: Postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres?.stop());

  async function open(options: HubOptions) {
    const hub = await openTestHub(options);
    onTestFinished(hub.close);
    return hub;
  }

  async function connect(url: string) {
    const client = new pg.Client(url).on("error", () => undefined);
    await client.connect();
    onTestFinished(() => client.end());
    return client;
  }

  async function databaseWith(...settings: string[]) {
    const url = await postgres.createDatabase();
    const admin = await connect(postgres.url);
    const alter = (change: string) => admin.query(`alter database ${url.split("/").at(-1)} ${change}`);
    for (const setting of settings) await alter(`set ${setting}`);
    return { url, alter, admin };
  }

  test("waits for a server that is read-only, says so while it is, and writes again afterwards", async () => {
    const { url, alter, admin } = await databaseWith("default_transaction_read_only = on");
    const away = { code: "HUB_UNAVAILABLE", policy: { exitCode: 75 } };
    await expect(openTestHub({ databaseUrl: url })).rejects.toMatchObject(away);
    await alter("reset all");
    const hub = await open({ databaseUrl: url });
    const node = await addNode(hub, "a");

    await alter("set default_transaction_read_only = on");
    await admin.query(
      "select pg_terminate_backend(pid, 60000) from pg_stat_activity where application_name = 'tugd-hub'",
    );
    await expect(openTestHub(hub.same)).rejects.toMatchObject(away);
    await until(async () => (await hub.call("GET", "/v1/fleet")).status === 200);
    expect((await node.call("POST", "/v1/agent/report", { stack: "own", result: "failed" })).status).toBe(503);
    await alter("reset all");
    await until(async () => (await hub.call("POST", "/v1/envs", { env_id: "prod" })).status === 200);
  });

  test.each(["repeatable read", "serializable"])("takes concurrent writes where the default is %s", async (level) => {
    const { url } = await databaseWith(`default_transaction_isolation = '${level}'`);
    const hub = await open({ databaseUrl: url });
    await addNode(hub, "a");
    const bundle = await bundleOf("1");
    const dozen = <T>(work: () => Promise<T>) => Promise.all(Array.from({ length: 12 }, work));
    expect(new Set((await dozen(() => publish(hub, bundle))).map((reply) => reply.generation)).size).toBe(12);
    const raise = hub.hub.db.updateTable("first_generation").set((eb) => ({ generation: eb("generation", "+", 1) }));
    await dozen(() => raise.execute());
    expect(await hub.hub.db.selectFrom("first_generation").selectAll().execute()).toEqual([{ generation: 13 }]);
  });

  test("wakes another behind PgBouncer in transaction mode, and leaves nothing in the pooler's sessions", async () => {
    const databaseUrl = await postgres.pooled(await postgres.createDatabase());
    const first = await open({ databaseUrl });
    const second = await open(first.same);
    const heard = [];
    for (const topic of ["early", "late"]) second.hub.bus.on(topic, () => heard.push(topic));
    const late = gate();
    const begun = gate();
    // It gets its number first and commits last.
    const slow = first.hub.write([], async (tx) => {
      await sql`select txid_current()`.execute(tx.db);
      tx.wake("late");
      begun.resolve();
      await late.promise;
    });
    await begun.promise;
    await first.hub.write([], async (tx) => tx.wake("early"));
    await until(() => heard.includes("early"));
    late.resolve();
    await slow;
    await until(() => heard.includes("late"));

    const node = await addNode(second, "a");
    const { cursor } = await node.checkin();
    const woken = new Promise((resolve) => second.hub.bus.on("node:a", resolve));
    const polling = node.checkin({ cursor, wait_s: 55 });
    const bundle = await bundleOf("1");
    await publish(first, bundle);
    expect(await woken).toBe("node:a");
    expect((await polling).stacks).toMatchObject([{ desired_sha: bundle.sha }]);
    expect(heard).toEqual(["early", "late"]);
    expect((await second.call("POST", "/v1/backup", {})).status).toBe(200);
    const neighbour = await connect(databaseUrl);
    for (let session = 0; session < 4; session++)
      expect((await neighbour.query("show lock_timeout")).rows).toEqual([{ lock_timeout: "0" }]);
  });

  test("lets a migration take as long as it needs, and a second hub wait for it", async () => {
    const { url, alter, admin } = await databaseWith();
    await (await openStore(url, systemClock, silentLog)).close();
    await alter("set statement_timeout = '300ms'");
    const blocker = await connect(url);
    await blocker.query("select pg_advisory_lock(7)");
    const longer = { ...migrations, slow: async (db) => void (await sql`select pg_advisory_xact_lock(7)`.execute(db)) };
    const stores = await Promise.all([1, 2].map(() => openStore(url, systemClock, silentLog, { asItIs: true })));
    onTestFinished(async () => void (await Promise.all(stores.map((store) => store.close()))));
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const both = Promise.all(stores.map((store) => migrate(store, longer)));
    const waiting = "select from pg_stat_activity where wait_event = 'advisory' and now() - query_start > '600ms'";
    const overdue = until(async () => (await admin.query(waiting)).rowCount === 2);
    await Promise.race([both, overdue]);
    vi.advanceTimersByTime(3_600_000);
    await blocker.query("select pg_advisory_unlock(7)");
    await both;
    expect((await blocker.query("select from migrations where name = 'slow'")).rowCount).toBe(1);
  });

  test("connects with each sslmode when psql does, and encrypted when psql is", async () => {
    const [authority, stranger] = await Promise.all([createAuthority(Date.now()), createAuthority(Date.now())]);
    const files = tempDir({ ca: authority.cert, other: stranger.cert, ".postgresql/root.crt": stranger.cert });
    const IS_ENCRYPTED = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
    const emptyHome = tempDir();
    onTestFinished(() => void vi.unstubAllEnvs());

    async function compare(query: string, { host = "127.0.0.1", ...env }: Record<string, string> = {}) {
      const url = `${postgres.url.replace("127.0.0.1", host)}?${query}`;
      const variables = { HOME: emptyHome, PGSSLMODE: undefined, ...env };
      const psql = await run([siblingOf("postgres", "psql"), "-XAtc", IS_ENCRYPTED, url], { env: variables });
      for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
      const ours = await openStore(url, systemClock, silentLog).then(
        async (store) => {
          const { rows } = await sql.raw<{ ssl: boolean }>(IS_ENCRYPTED).execute(store.db).finally(store.close);
          return rows[0].ssl ? "t" : "f";
        },
        (error) => error.code,
      );
      expect(ours, `${query} ${host} ${JSON.stringify(env)}`).toBe(psql.stdout.trim() || "CONFIG_INVALID");
      return ours;
    }

    const modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"].map((m) => `sslmode=${m}`);
    const seen = new Set();
    for (const query of ["", "sslmode=strict", ...modes]) seen.add(await compare(query));

    const { cert, key } = await issueServerCertificate(authority, ["127.0.0.1"], Date.now());
    postgres.writeFile("server.crt", cert);
    postgres.writeFile("server.key", key);
    postgres.writeFile("postgresql.auto.conf", "ssl = on\n");
    await postgres.restart();
    for (const mode of modes) {
      seen.add(await compare(mode));
      await compare(`${mode}&sslrootcert=${join(files, "ca")}`);
      await compare(`${mode}&sslrootcert=${join(files, "ca")}`, { host: "localhost" });
      await compare(`${mode}&sslrootcert=${join(files, "other")}`);
    }
    await compare("");
    await compare("", { PGSSLMODE: "disable" });
    await compare("sslmode=require", { HOME: files });
    await compare("sslmode=verify-full", { host: encodeURIComponent(postgres.dir) });

    postgres.writeFile("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\nlocal all all trust\n");
    await postgres.restart();
    for (const query of ["", "sslmode=disable", "sslmode=allow"]) await compare(query);
    expect(seen).toEqual(new Set(["t", "f", "CONFIG_INVALID"]));
  });
});

function gate() {
  let resolve: () => void;
  const promise = new Promise<void>((given) => {
    resolve = given;
  });
  return { promise, resolve };
}
