import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { generateSigningKey } from "../../../src/bundle/signature.ts";
import { storeBundle } from "../../../src/hub/bundles/bundles.ts";
import { prune } from "../../../src/hub/stacks/prune.ts";
import { tempDir } from "../../lab/index.ts";
import { addNode, type Bundle, bundleOf, deployInTurn, publish, stackPath } from "../fleet.ts";
import { onBothDatabases, type TestHub } from "../harness.ts";

const MIB = 1024 * 1024;
const pathOf = (bundle: Bundle) => `${stackPath(bundle.stack)}/bundles/${bundle.sha}`;
const chunks = ({ hub }: TestHub) => hub.db.selectFrom("bundle_chunks").select("archive_id").execute();

onBothDatabases("bundles", (open, dialect) => {
  test("a large bundle comes back whole over a socket, and only to a node that is assigned it", async () => {
    const hub = await open({ listen: true });
    const [mine, other] = [await addNode(hub, "mine"), await addNode(hub, "other")];
    const bundle = await bundleOf("1", { "blob.bin": randomBytes(3 * MIB) });
    const as = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });
    expect(
      (await fetch(hub.url + pathOf(bundle), { method: "PUT", body: bundle.archive, ...as(hub.adminToken) })).status,
    ).toBe(204);
    expect((await chunks(hub)).length).toBeGreaterThan(4);
    await hub.ok("POST", `${stackPath()}/publish`, { sha: bundle.sha, nodes: ["mine"] });
    const { bundle_url } = await mine.directive();
    expect(Buffer.from(await (await fetch(bundle_url, as(mine.token))).arrayBuffer()).equals(bundle.archive)).toBe(
      true,
    );
    expect((await fetch(bundle_url, as(other.token))).status).toBe(404);
  });

  test("an upload whose start was pruned meanwhile is not kept, and can be made again", async () => {
    const hub = await open();
    const bundle = await bundleOf("1", { "blob.bin": randomBytes(2 * MIB) });
    async function* acrossClockJump() {
      yield bundle.archive.subarray(0, MIB);
      hub.advance(2 * 3_600_000);
      await prune(hub.hub);
      yield bundle.archive.subarray(MIB);
    }
    const at = { envId: "default", stack: "shop", sha: bundle.sha };
    await expect(storeBundle(hub.hub, at, acrossClockJump(), "admin")).rejects.toMatchObject({
      code: "HUB_UNAVAILABLE",
    });
    expect(await chunks(hub)).toEqual([]);
    await hub.ok("PUT", pathOf(bundle), bundle.archive);
  });

  test("a damaged or misnamed upload is refused, and leaves nothing behind", async () => {
    const hub = await open();
    const bundle = await bundleOf("1", { "blob.bin": randomBytes(MIB) });
    const bound = await bundleOf("1", { "tugd.yaml": "env_id: prod\n" });
    const refusals = [
      await hub.call("PUT", pathOf(bundle), bundle.archive.subarray(0, -100)),
      await hub.call("PUT", pathOf(bundle), "not gzip"),
      await hub.call("PUT", pathOf(bound), bundle.archive),
      await hub.call("PUT", pathOf(bound), bound.archive),
      await hub.call("PUT", pathOf({ ...bundle, stack: "other" }), bundle.archive),
    ];
    expect(refusals.map(({ body }) => body.code)).toEqual([
      "BUNDLE_INVALID",
      "BUNDLE_INVALID",
      "BUNDLE_SHA_MISMATCH",
      "BUNDLE_ENV_MISMATCH",
      "INPUT_INVALID",
    ]);
    expect(await chunks(hub)).toEqual([]);
  });

  test("a body, a bundle or a store past its limit is refused with a 413", async () => {
    const hub = await open({
      listen: true,
      limits: { bundle_bytes: 2 * MIB, bundle_store_bytes: MIB, body_bytes: 1000 },
    });
    const headers = { authorization: `Bearer ${hub.adminToken}` };
    for (const [size, limit] of [
      [3, 2],
      [1.5, 1],
    ]) {
      const bundle = await bundleOf("1", { "blob.bin": randomBytes(size * MIB) });
      const reply = await fetch(hub.url + pathOf(bundle), { method: "PUT", body: bundle.archive, headers });
      expect([reply.status, await reply.json()]).toMatchObject([
        413,
        { code: "TOO_LARGE", detail: expect.stringContaining(`${limit * MIB}`) },
      ]);
    }
    const unsized = new Blob([" ".repeat(2000)]).stream();
    expect((await fetch(`${hub.url}/v1/envs`, { method: "POST", body: unsized, duplex: "half", headers })).status).toBe(
      413,
    );
    expect(await chunks(hub)).toEqual([]);
  });

  test("uploads at once, on two hubs too, cannot overfill the store, and a full one takes what it holds", async () => {
    const limits = { bundle_store_bytes: MIB };
    const hub = await open({ limits });
    const hubs = [hub, dialect === "postgres" ? await open({ ...hub.same, limits }) : hub];
    const bundles = await Promise.all([1, 2, 3].map(() => bundleOf("1", { "blob.bin": randomBytes(700_000) })));
    const upload = async (bundle: Bundle, at = 0) =>
      (await hubs[at % 2].call("PUT", pathOf(bundle), bundle.archive)).status;
    const statuses = await Promise.all(bundles.map(upload));
    expect(statuses.toSorted()).toEqual([204, 413, 413]);
    expect(await upload(bundles[statuses.indexOf(204)])).toBe(204);
    expect(new Set((await chunks(hub)).map((chunk) => chunk.archive_id)).size).toBe(1);
  });

  test("secrets, labels and reports are bounded as well", async () => {
    const hub = await open({ limits: { secret_store_bytes: 30_000 } });
    const set = () => hub.call("PUT", "/v1/envs/default/secrets", { path: "db", value: "x".repeat(10_000) });
    expect([(await set()).status, (await set()).status]).toEqual([200, 200]);
    expect((await set()).body).toMatchObject({
      code: "TOO_LARGE",
      remedy: expect.stringMatching(/secret_store_bytes/),
    });
    await hub.ok("DELETE", "/v1/envs/default/secrets?path=db&version=1");
    expect((await set()).body.version).toBe(3);

    const node = await addNode(hub, "a");
    const labels = (prefix: string) => Object.fromEntries(Array.from({ length: 40 }, (_, at) => [prefix + at, ""]));
    await hub.ok("POST", "/v1/nodes/a/labels", { set: labels("a") });
    expect((await hub.call("POST", "/v1/nodes/a/labels", { set: labels("b") })).body.detail).toMatch(/at most 64/);

    const long = "x".repeat(100_000);
    const containers = Array.from({ length: 3000 }, (_, at) => ({ name: `web-${at}`, state: "running" }));
    await node.report({ stack: "own", result: "failed", sha: long, code: long, release_id: long, containers });
    const { body } = await hub.hub.db.selectFrom("reports").select("body").executeTakeFirstOrThrow();
    expect(body.length).toBeLessThan(20_000);
    expect(JSON.parse(body)).toMatchObject({ result: "failed", containers: { 0: { name: "web-0" } } });
  });

  test.runIf(dialect === "sqlite")("pruning gives the room of a bundle back to the disk", async () => {
    const hub = await open();
    const data = Buffer.alloc(8 * MIB);
    await hub.hub.db
      .insertInto("bundle_chunks")
      .values({ archive_id: "cut", seq: 0, written_at: 0, seal: Buffer.from("x"), data })
      .execute();
    await prune(hub.hub);
    await hub.close();
    expect(statSync(join(hub.dataDir, "hub.db")).size).toBeLessThan(MIB);
  });

  test("a signed copy replaces an unsigned one, and an unsigned copy never strips the signature", async () => {
    const hub = await open();
    const signingKey = join(tempDir({ key: generateSigningKey().keyFile }), "key");
    const [plain, signed] = [await bundleOf("1"), await bundleOf("1", {}, { signingKey })];
    for (const { archive } of [plain, signed, plain]) await hub.ok("PUT", pathOf(plain), archive);
    expect((await hub.call("GET", pathOf(plain))).bytes.equals(signed.archive)).toBe(true);
    expect(await chunks(hub)).toHaveLength(1);
  });

  test("pruning bounds bundles, history and events, and keeps what runs and what a rollback needs", async () => {
    const hub = await open({ limits: { bundles_per_stack: 1, changes_per_stack: 2, events: 5 } });
    const [stays, moves] = [await addNode(hub, "stays"), await addNode(hub, "moves")];
    const bundles = await deployInTurn(hub, [stays, moves], "0", "1", "2");
    for (const version of ["3", "4", "5"]) {
      bundles.push(await bundleOf(version));
      await publish(hub, bundles.at(-1), { nodes: ["moves"] });
      await moves.tick();
      hub.advance(1000);
    }
    await hub.hub.db
      .insertInto("bundle_chunks")
      .values({ archive_id: "cut-off", seq: 0, written_at: Date.now(), seal: Buffer.from("x"), data: Buffer.from("x") })
      .execute();
    await prune(hub.hub);
    expect(await chunks(hub)).toHaveLength(7);
    hub.advance(2 * 3_600_000);
    await prune(hub.hub);
    const held = await Promise.all(
      bundles.map(async (bundle) => (await hub.call("GET", pathOf(bundle))).status === 200),
    );
    expect(held).toEqual([false, true, true, false, true, true]);
    expect(await chunks(hub)).toHaveLength(4);
    expect((await hub.ok("GET", `${stackPath()}/history`)).changes.map((change) => change.generation)).toEqual([6, 5]);
    expect((await hub.ok("GET", "/v1/events")).events).toHaveLength(10);
  });

  test("a chatty node pushes no operator's change out of the event log, and leaves no reports behind for ever", async () => {
    const hub = await open({ limits: { events: 5 } });
    const node = await addNode(hub, "a");
    const [{ sha }] = await deployInTurn(hub, [node], "0");
    for (let n = 0; n < 6; n++) {
      await node.report({ stack: `own-${n}`, sha, result: "applied" });
      await node.checkin({ stacks: [{ name: `own-${n}` }] });
    }
    await node.checkin();
    const kept = async () => {
      await prune(hub.hub);
      const tables = ["reports", "applied_releases"] as const;
      return (await Promise.all(tables.map((table) => hub.hub.db.selectFrom(table).select("stack").execute()))).flat();
    };
    expect(await kept()).toEqual([{ stack: "shop" }, { stack: "shop" }]);
    for (const filter of ["actor=admin", "operators=true"]) {
      const { events } = await hub.ok("GET", `/v1/events?${filter}`);
      expect(events.map((event) => event.kind)).toEqual(["node.added", "bundle.uploaded", "stack.published"]);
    }
    await hub.ok("POST", "/v1/nodes/a/revoke");
    expect(await kept()).toHaveLength(2);
    hub.advance(31 * 86_400_000);
    expect(await kept()).toEqual([]);
  });
});
