import { copyFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test } from "vitest";
import { restoreBackup } from "../../../src/hub/backup/restore.ts";
import { allRows, openSnapshot } from "../../../src/hub/backup/snapshot.ts";
import { serve } from "../../../src/hub/http/server.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { describeWith, tempDir, workersPostgres } from "../../lab/index.ts";
import { trackedDir } from "../../lab/track.mjs";
import { nodeFrom } from "../../node/credentials/test-node.ts";
import { borrowDatabase } from "../databases.ts";
import { addNode, bundleOf, publish, stackPath, states } from "../fleet.ts";
import { type HubOptions, openTestHub, type TestHub } from "../harness.ts";
import { operatorOf } from "../secrets/operator.ts";

const DB = [{ path: "db" }];
const closers: (() => Promise<void>)[] = [];
afterEach(async () => {
  for (const close of closers.splice(0).reverse()) await close();
});

async function open(options: HubOptions = {}) {
  const hub = await openTestHub(options);
  closers.push(hub.close);
  return hub;
}

async function backUp(hub: TestHub, request = {}) {
  const { status, bytes } = await hub.call("POST", "/v1/backup", request);
  expect(status).toBe(200);
  return join(tempDir({ backup: bytes }), "backup");
}

async function restore(
  file: string,
  { databaseUrl = undefined as string | undefined, masterKeyFile = undefined as string | undefined } = {},
) {
  const dataDir = trackedDir({ busy: true }).dir;
  await restoreBackup(file, { dataDir, databaseUrl, masterKeyFile }, systemClock, silentLog);
  return { dataDir, databaseUrl, vault: { masterKeyFile } };
}

/** Stops a hub, and starts another at its address. */
async function replace(old: TestHub, options: HubOptions) {
  await old.close();
  const hub = await open({ ...options, publicUrl: old.url });
  closers.push((await serve(hub.hub, { host: "127.0.0.1", port: Number(new URL(old.url).port) })).close);
  return hub;
}

const running = (name: string, applied_sha: string, generation: number) => ({
  name,
  applied_sha,
  generation,
  containers: [],
});

function moves(from: () => Promise<string | undefined>, to: () => Promise<string | undefined>) {
  test("a restored hub has everything, but gives no orders until it is accepted, and then none that destroy", async () => {
    const old = await open({ listen: true, databaseUrl: await from() });
    const operator = await operatorOf(old);
    await operator.set("db", "planted-secret");
    const [node, silent] = [await operator.enrolled(), await operator.enrolled("n2")];
    const first = await operator.name(DB, "shop", { allow_rollback: true });
    await operator.publish("wiki");
    await operator.onStack("wiki", "down", { purge_volumes: true });
    await operator.publish("blog", "", { waves: { sizes: "1" } });
    const file = await backUp(old);
    expect(readFileSync(file, "latin1")).not.toContain("planted-secret");
    const later = await operator.publish("shop", "secrets: {DB: {path: db}}");
    await node.read(DB);
    await operator.revoke("n2");

    const hub = await replace(old, await restore(file, { databaseUrl: await to() }));
    const stacks = [running("shop", later, 2), running("wiki", later, 3)];
    expect((await node.checkIn(stacks)).json.stacks).toEqual([]);
    await expect(node.read(DB)).rejects.toMatchObject({ temporary: true });
    expect(await hub.ok("GET", "/v1/restore")).toMatchObject({
      silent_nodes: ["n2"],
      trusted_nodes: ["n1", "n2"],
      trusted_tokens: expect.arrayContaining(["admin"]),
      differences: [
        { node_id: "n1", stack: "blog", detail: expect.stringContaining("keeps what it runs") },
        { node_id: "n1", stack: "shop", detail: expect.stringContaining(later.slice(0, 12)) },
        { node_id: "n1", stack: "wiki", detail: expect.stringContaining("will be stopped") },
      ],
    });
    expect((await hub.call("POST", "/v1/restore/accept")).body.detail).toContain("n2");
    await hub.ok("POST", "/v1/nodes/n2/revoke");
    await hub.ok("POST", "/v1/restore/accept");

    const [shop, wiki] = (await node.checkIn(stacks)).json.stacks.sort((a, b) => a.name.localeCompare(b.name));
    expect(shop).toMatchObject({ action: "apply", desired_sha: first, allow_rollback: false });
    expect(wiki).toMatchObject({ action: "down", purge_volumes: false, keep_volumes: true });
    expect(Math.min(shop.generation, wiki.generation)).toBeGreaterThan(1_000_000);
    expect(
      (await hub.call("GET", `/v1/agent/bundles/${first}`, undefined, { token: node.token() })).bytes.length,
    ).toBeGreaterThan(100);
    expect(await node.read(DB)).toEqual(["planted-secret"]);
    const latecomer = await addNode(hub, "late", { env: operator.env });
    expect(await latecomer.directive()).toMatchObject({ desired_sha: first, allow_rollback: false });
    await expect(silent.checkIn()).rejects.toMatchObject({ code: "AGENT_UNAUTHENTICATED" });
    expect((await hub.call("GET", "/v1/envs", undefined, { token: old.adminToken })).status).toBe(200);
    expect((await hub.call("POST", "/v1/restore/accept")).status).toBe(409);
  });

  test("a stack that the backup does not know is deployed again, whatever generation the lost hubs gave it", async () => {
    let hub = await open({ databaseUrl: await from() });
    for (const stack of ["shop", "wiki"]) {
      const bundle = await bundleOf("1", {}, { stack });
      const file = await backUp(hub);
      await addNode(hub, `lost-${stack}`);
      const lost = await publish(hub, bundle);
      await hub.close();
      hub = await open(await restore(file, { databaseUrl: await to() }));
      await hub.ok("POST", "/v1/restore/accept", { allow_offline: true });
      const node = await addNode(hub, `lost-${stack}`);
      node.stacks.set(stack, running(stack, bundle.sha, lost.generation));
      expect((await publish(hub, bundle)).generation).toBeGreaterThan(lost.generation + 999_999);
      expect(await node.directive(stack)).toMatchObject({ action: "apply" });
    }
  });

  test("a purge that was under way is not sent again, even to a node that the stack has since left", async () => {
    const old = await open({ databaseUrl: await from() });
    let hub = old;
    await hub.ok("POST", "/v1/envs", { env_id: "lab", production: false });
    const relay = { ok: (...args) => hub.ok(...args), call: (...args) => hub.call(...args) };
    const nodes = [await addNode(relay, "a", { env: "lab" }), await addNode(relay, "b", { env: "lab" })];
    const purges = () => Promise.all(nodes.map(async (node) => (await node.directive()).purge_volumes));
    await publish(old, await bundleOf("1"), { env: "lab" });
    await old.ok("POST", `${stackPath("shop", "lab")}/down`, { purge_volumes: true });
    await publish(old, await bundleOf("2"), { env: "lab", all_nodes: true, replicas: 1 });
    expect(await purges()).toContain(true);
    const file = await backUp(old);
    await old.close();
    hub = await open({ ...(await restore(file, { databaseUrl: await to() })), publicUrl: old.url });
    await hub.ok("POST", "/v1/restore/accept", { allow_offline: true });
    expect((await purges()).sort()).toEqual([false, undefined]);
  });

  test("a stack that a node has released stays so, and gets the restored order once it is adopted again", async () => {
    const old = await open({ databaseUrl: await from() });
    let hub = old;
    const node = await addNode({ ok: (...args) => hub.ok(...args), call: (...args) => hub.call(...args) }, "a");
    await publish(old, await bundleOf("1"), { allow_rollback: true });
    await node.tick();
    node.stacks.get("shop").released = true;
    await node.checkin();
    const file = await backUp(old);
    await old.close();
    hub = await open({ ...(await restore(file, { databaseUrl: await to() })), publicUrl: old.url });
    await hub.ok("POST", "/v1/restore/accept", { allow_offline: true });
    expect(await states(hub)).toEqual({ a: "released" });
    expect(await node.directive()).toBeUndefined();
    node.stacks.get("shop").released = false;
    expect(await node.directive()).toMatchObject({ action: "apply", allow_rollback: false });
  });

  test("a backup taken amid writes is of one instant, and a restore overwrites no hub", async () => {
    const hub = await open({ databaseUrl: await from() });
    const operator = await operatorOf(hub);
    for (let batch = 0; batch < 30; batch++)
      await Promise.all(Array.from({ length: 20 }, (_, at) => operator.set(`early${batch}-${at}`, "x")));
    let writing = true;
    const writer = (async () => {
      for (let at = 0; writing; at++) await Promise.all([operator.set(`s${at}`, "x"), new Promise(setImmediate)]);
    })();
    const file = await backUp(hub).finally(() => (writing = false));
    await writer;
    const snapshot = await openSnapshot(file);
    const events = (await allRows(snapshot, "events")).filter((event) => event.kind === "secret.set");
    expect(await allRows(snapshot, "secret_versions")).toHaveLength(events.length);
    await snapshot.close();
    expect(readdirSync(hub.dataDir).filter((name) => name.includes("backup"))).toEqual([]);
    await expect(restoreBackup(file, hub.same, systemClock, silentLog)).rejects.toMatchObject({ code: "CONFLICT" });
  });
}

const sqlite = async () => undefined;

describe("from SQLite to SQLite", () => moves(sqlite, sqlite));

describeWith(["postgres"], "with PostgreSQL", () => {
  async function empty() {
    const postgres = await workersPostgres();
    return postgres.bySocket(await postgres.createDatabase());
  }
  async function migrated() {
    const database = await borrowDatabase();
    closers.push(database.giveBack);
    return database.url;
  }
  describe("from SQLite to it", () => moves(sqlite, empty));
  describe("from it to a new database", () => moves(migrated, empty));
});

describe("a hub under review", () => {
  test("knows that it is one when the file was only copied into place, and after a restart", async () => {
    const dataDir = tempDir();
    copyFileSync(await backUp(await open()), join(dataDir, "hub.db"));
    await (await open({ dataDir })).close();
    expect((await (await open({ dataDir })).ok("GET", "/v1/restore")).taken_at).toEqual(expect.any(Number));
  });

  test("serves no plan, and takes no write but those that the review needs", async () => {
    const hub = await open(await restore(await backUp(await open())));
    const allowed = [];
    for (const { method, path, access } of hub.hub.routes) {
      const guarded = method !== "GET" || path.includes("/deployments");
      if (!guarded || !access.role || path.endsWith("/accept")) continue;
      const { status } = await hub.call(method, path.replace(/:\w+/g, "x"));
      if (status !== 503) allowed.push(path);
    }
    expect(
      allowed.filter(
        (path) =>
          !/^\/v1\/(tokens|sign-in|sessions|backup)|\/(nodes|revoke|fence|envs|secrets|vars|publish|:sha)$/.test(path),
      ),
    ).toEqual(["import", "rollback", "undelete"].map((verb) => `/v1/envs/:env/secrets/${verb}`));
  });

  test("lets an admin, and no deployer, correct it before it is accepted", async () => {
    const old = await open({ listen: true });
    const earlier = await operatorOf(old);
    const node = await earlier.enrolled();
    const { token } = await old.ok("POST", "/v1/tokens", { name: "ci", role: "deployer" });
    await earlier.publish("shop");
    const hub = await replace(old, await restore(await backUp(old)));
    const operator = await operatorOf(hub, earlier.env);
    expect((await hub.call("PUT", operator.secrets, { path: "db", value: "x" }, { token })).status).toBe(503);
    const sha = await operator.publish("shop", "settle_s: 1");
    expect((await node.checkIn([running("shop", sha, 2)])).json.stacks).toEqual([]);
    expect((await hub.ok("GET", "/v1/restore")).differences).toEqual([]);
    await hub.ok("POST", "/v1/restore/accept");
    expect((await node.checkIn()).json.stacks).toMatchObject([{ desired_sha: sha }]);
  });

  test("leaves a node the secrets that it got after the backup, unless the review gave it a new order", async () => {
    const old = await open({ listen: true });
    const earlier = await operatorOf(old);
    const node = await earlier.enrolled();
    const stacks = [];
    for (const [stack, generation] of Object.entries({ ordered: 5, refreshed: 5, same: 1 })) {
      stacks.push(running(stack, await earlier.give(["db"], stack), generation));
    }
    const hub = await replace(old, await restore(await backUp(old)));
    hub.advance(1000);
    await (await operatorOf(hub, earlier.env)).name(DB, "ordered");
    await node.checkIn(stacks);

    expect(await hub.ok("GET", "/v1/restore")).toMatchObject({
      differences: [
        { stack: "ordered", detail: expect.stringContaining("gets the vars and secrets") },
        { stack: "refreshed", detail: expect.stringContaining("keeps its vars and secrets") },
      ],
      notes: [expect.stringContaining("Set again those that were rotated")],
    });
    await hub.ok("POST", "/v1/restore/accept");
    const orders = (await node.checkIn(stacks)).json.stacks;
    expect(orders.filter((order) => order.retained)).toMatchObject([{ name: "refreshed", allow_rollback: false }]);
  });

  test("gives its plans again only once it is accepted, under a revision that the lost hub never reached", async () => {
    const old = await open();
    await old.ok("PUT", "/deployments", { revision: 0, nodes: {}, deployments: {} });
    const hub = await open(await restore(await backUp(old)));
    expect((await hub.call("GET", "/deployments")).status).toBe(503);
    await hub.ok("POST", "/v1/restore/accept");
    expect((await hub.ok("GET", "/deployments")).plan.revision).toBeGreaterThan(1_000_000);
  });

  test("does not let a grant that was unused at the backup be used again", async () => {
    const old = await open({ listen: true });
    const join = await (await operatorOf(old)).join();
    const file = await backUp(old);
    await (await nodeFrom(join)).checkIn();
    await replace(old, await restore(file));
    await expect((await nodeFrom(join)).checkIn()).rejects.toMatchObject({ code: "AGENT_UNAUTHENTICATED" });
  });
});

describe("a backup's file", () => {
  test("without the key, needs the master key to be restored", async () => {
    const hub = await open();
    const file = await backUp(hub, { without_key: true });
    expect(readFileSync(file, "latin1")).not.toContain("PRIVATE KEY");
    await expect(restore(file)).rejects.toThrow(/master key .* is missing/);
    const restored = await open(await restore(file, { masterKeyFile: join(hub.dataDir, "master.key") }));
    expect(await restored.ok("GET", "/v1/vault")).toEqual(await hub.ok("GET", "/v1/vault"));
  });

  test("with the key, leaves it encrypted again in the restored hub", async () => {
    const { dataDir } = await restore(await backUp(await open()));
    expect(readdirSync(dataDir).sort()).toEqual(["hub.db", "master.key"]);
    expect(readFileSync(join(dataDir, "hub.db"), "latin1")).not.toContain("PRIVATE KEY");
  });

  test("is called cut short wherever it was cut, and damaged when a value in it has changed", async () => {
    const hub = await open();
    await hub.ok("POST", "/v1/envs", { env_id: "staging" });
    const file = await backUp(hub);
    const whole = readFileSync(file);
    for (const length of [7, 99, 4096, whole.length - 4096, whole.length - 1]) {
      writeFileSync(file, whole.subarray(0, length));
      await expect(restore(file)).rejects.toThrow(new RegExp(`is cut short: it has (only )?${length} `));
    }
    writeFileSync(file, whole.toString("latin1").replaceAll("staging", "stagong"), "latin1");
    await expect(restore(file)).rejects.toThrow(/is damaged, or was changed/);
  });

  test("is refused when it is cut short, empty, or something else, and nothing is made of it", async () => {
    const file = await backUp(await open());
    const whole = readFileSync(file);
    for (const content of [whole.subarray(0, whole.length / 2), "", "some text"]) {
      writeFileSync(file, content);
      const dataDir = tempDir();
      await expect(restoreBackup(file, { dataDir }, systemClock, silentLog)).rejects.toMatchObject({
        code: "INPUT_INVALID",
      });
      expect(existsSync(join(dataDir, "hub.db"))).toBe(false);
    }
  });
});
