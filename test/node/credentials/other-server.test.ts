import { readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { storeGrant } from "../../../src/node/credentials/files.ts";
import { type Answer, type Interceptor, MINUTE, once, type Sent, testNode } from "./test-node.ts";

const DB = [{ path: "db" }];

/** A node under a tenancy server and vault that know nothing of node keys or challenges. */
async function setUp({ grant = "the-grant" as string | null, envId = "prod", vault = {} } = {}) {
  const url = "http://127.0.0.1:1";
  const node = await testNode(
    { node_id: "n1", env_id: "prod", hub: { url }, vault: { addr: url, ...vault } },
    grant ?? undefined,
  );
  const server = { live: new Set<string>(), made: 0, renewS: 3600, before: (() => undefined) as Interceptor };
  const answer = ({ path, headers, json }: Sent): Answer => {
    const token = headers["x-vault-token"] ?? headers.authorization?.slice(7);
    if (path.endsWith("/login")) {
      const client_token = `token-${++server.made}-of-${json.jwt}`;
      server.live.add(client_token);
      return { status: 200, json: { auth: { client_token, lease_duration: 3600, metadata: { env_id: envId } } } };
    }
    if (path.endsWith("/challenge")) return { status: 404 };
    if (!server.live.has(token)) return { status: path.startsWith("/v1/agent") ? 401 : 403 };
    if (path.endsWith("/lease"))
      return { status: 200, json: { login_jwt: "a-lease", mount: "jwt-deploy", role: "deploy" } };
    if (path.endsWith("/renew-self")) return { status: 200, json: { auth: { lease_duration: server.renewS } } };
    if (path.endsWith("/lookup-self")) return { status: 200, json: { data: { ttl: 100, creation_ttl: 3600 } } };
    if (path.endsWith("/revoke-self")) server.live.delete(token);
    return { status: 200, json: { data: { data: { value: "hunter22" } } } };
  };
  node.intercept = async (sent) => (await server.before(sent)) ?? answer(sent);
  return { node, server };
}

describe("enrolment", () => {
  test("stores its key before the login, its token at 0600, and keeps the grant until a check-in succeeds", async () => {
    const { node, server } = await setUp();
    server.before = ({ path }) => (path.endsWith("/checkin") || !node.has("node.key") ? { status: 503 } : undefined);
    await node.checkIn();
    expect(node.sent[0]).toMatchObject({ path: "/v1/auth/jwt-tenancy/login", json: { jwt: "the-grant" } });
    expect(["token", "node.key"].map((name) => statSync(node.path(name)).mode & 0o777)).toEqual([0o600, 0o600]);
    expect(node.has("bootstrap.jwt")).toBe(true);
    server.before = () => undefined;
    await node.checkIn();
    expect(node.has("bootstrap.jwt")).toBe(false);
  });

  test("says how to enrol when it has neither token nor grant", async () => {
    const { node } = await setUp({ grant: null });
    await expect(node.checkIn()).rejects.toMatchObject({
      code: "AGENT_NOT_ENROLLED",
      remedy: expect.stringContaining("tugd enroll"),
    });
    expect(node.sent).toEqual([]);
  });

  test("does not store a token of another environment", async () => {
    const { node, server } = await setUp({ envId: "staging" });
    await expect(node.checkIn()).rejects.toMatchObject({ code: "AGENT_ENV_MISMATCH" });
    await node.credentials.upkeep();
    expect([node.has("token"), server.live.size]).toEqual([false, 0]);
  });

  test("after a 401 tries a grant on disk once", async () => {
    const { node, server } = await setUp();
    writeFileSync(node.path("token"), "stale\r\n");
    server.before = ({ path }) => (path.endsWith("/checkin") ? { status: 401 } : undefined);
    await expect(node.checkIn()).rejects.toMatchObject({ code: "AGENT_UNAUTHENTICATED" });
    expect([node.to("/login").length, node.to("/checkin").length]).toEqual([1, 2]);
  });

  test("keeps its token through a stray 401", async () => {
    const { node, server } = await setUp();
    await node.checkIn();
    server.before = once("/checkin", { status: 401 });
    await expect(node.checkIn()).rejects.toMatchObject({ code: "AGENT_UNAUTHENTICATED" });
    expect((await node.checkIn()).status).toBe(200);
  });

  test("uses a grant that is stored while a check-in is under way", async () => {
    const { node, server } = await setUp();
    await node.checkIn();
    server.before = async () => void (await storeGrant(node.disk, node.stateDir, "a-new-grant"));
    await node.checkIn();
    server.before = () => undefined;
    await node.checkIn();
    expect(node.token()).toContain("a-new-grant");
  });

  test("sets damaged files aside, names them, and goes on", async () => {
    const { node } = await setUp();
    for (const name of ["token", "node.key", "credentials.json"]) writeFileSync(node.path(name), "\0\0\0");
    expect((await node.checkIn()).status).toBe(200);
    expect(readdirSync(node.stateDir).filter((name) => name.endsWith(".damaged-1"))).toHaveLength(3);
    expect(node.logged.filter((line) => line.includes("STATE_DAMAGED"))).toHaveLength(3);
  });
});

describe("leases", () => {
  test("secrets are read ahead of the refusals only while that can cost no lease", async () => {
    const { node, server } = await setUp();
    const entries = [{ var: "V", path: "db", key: "value" }];
    const ahead = async () =>
      (await node.credentials.secrets().readUnleased(entries, new AbortController().signal))?.get("V")?.reveal();
    await node.checkIn();
    expect(await ahead()).toBeUndefined();
    await node.read(DB);
    expect(await ahead()).toBe("hunter22");
    const live = [...server.live];
    server.live.clear();
    expect(await ahead()).toBeUndefined();
    for (const token of live) server.live.add(token);
    node.advance(16 * MINUTE);
    expect([await ahead(), node.to("/lease").length]).toEqual([undefined, 1]);
  });

  test("a deploy that first read without a lease takes none when it is tried again", async () => {
    const { node } = await setUp();
    const entries = [{ var: "V", path: "db", key: "value" }];
    const { signal } = new AbortController();
    await node.read(DB, { deploy: "a" });
    const secrets = node.credentials.secrets({ deploy: "b" });
    expect((await secrets.readUnleased(entries, signal)).size).toBe(1);
    node.advance(16 * MINUTE);
    await secrets.read(entries, "apply", signal);
    expect(node.to("/lease").length).toBe(1);
  });

  test("many stacks share one lease, whose token becomes the bearer", async () => {
    const { node, server } = await setUp();
    await Promise.all(["a", "b", "c"].map((deploy) => node.read(DB, { deploy, mount: "kv/" })));
    await node.credentials.upkeep();
    expect(node.to("/lease").map(({ json }) => json)).toEqual([{ reason: "apply" }]);
    expect(node.to("/jwt-deploy/login")[0].json).toEqual({ jwt: "a-lease", role: "deploy" });
    expect(node.to("/v1/kv/data/prod/db")).toHaveLength(3);
    expect([...server.live]).toEqual([node.token()]);
    expect(node.redactor.redact(`the-grant a-lease hunter22 ${node.token()}`)).toBe(
      Array(4).fill("[redacted]").join(" "),
    );
  });

  test("takes none within 15 minutes of the last, for a retry, or to look for rotated secrets", async () => {
    const { node } = await setUp();
    await node.read(DB);
    await node.restart();
    node.advance(14 * MINUTE);
    await node.read(DB, { deploy: "second" });
    node.advance(2 * MINUTE);
    await node.read(DB, { deploy: "second" });
    await node.read(DB, { purpose: "check" });
    expect(node.to("/lease")).toHaveLength(0);
    await node.read(DB, { deploy: "third" });
    expect(node.to("/lease")).toHaveLength(1);
  });

  test("revokes the old token only once its requests have finished", async () => {
    const { node, server } = await setUp();
    await node.checkIn();
    const old = node.token();
    server.before = async ({ path }) => {
      if (!path.endsWith("/checkin")) return;
      await node.read(DB);
      await node.credentials.upkeep();
      expect(server.live.has(old)).toBe(true);
    };
    await node.checkIn();
    await node.credentials.upkeep();
    expect(server.live.has(old)).toBe(false);
  });

  test.each([503, 403])("a %i at the lease's login is temporary, and spends no second lease", async (status) => {
    const { node, server } = await setUp();
    server.before = once("/jwt-deploy/login", { status });
    await expect(node.read(DB)).rejects.toMatchObject({ code: "VAULT_UNAVAILABLE" });
    await node.restart();
    expect(await node.read(DB)).toEqual(["hunter22"]);
    expect(node.to("/lease")).toHaveLength(0);
  });

  test.each(["/lease", "/prod/db"])("honours a Retry-After on %s across ticks, and still checks in", async (route) => {
    const { node, server } = await setUp();
    server.before = once(route, { status: 429, headers: { "retry-after": "300" } });
    await expect(node.read(DB)).rejects.toMatchObject({ code: "RATE_LIMITED", retryAfterMs: 300_000 });
    await node.restart();
    await expect(node.read(DB)).rejects.toMatchObject({ code: "RATE_LIMITED" });
    expect(node.sent).toEqual([]);
    expect((await node.checkIn()).status).toBe(200);
    node.advance(5 * MINUTE);
    expect(await node.read(DB)).toEqual(["hunter22"]);
  });

  test("numbers stay as the vault wrote them", async () => {
    const { node, server } = await setUp();
    server.before = once("/prod/db", {
      status: 200,
      text: '{"data": {"data": {"a": 12345678901234567890, "b": 1.10, "c": 1e3}}}',
    });
    expect(await node.read([..."abc"].map((key) => ({ path: "db", key })))).toEqual([
      "12345678901234567890",
      "1.10",
      "1e3",
    ]);
  });

  test("a page that is not the vault's is temporary, and is not quoted", async () => {
    const { node, server } = await setUp();
    server.before = once("/prod/db", { status: 200, text: "<html>hunter22" });
    await expect(node.read(DB)).rejects.toMatchObject({
      temporary: true,
      message: expect.not.stringContaining("hunter22"),
    });
  });

  test("a stray 403 on a read fails nothing", async () => {
    const { node, server } = await setUp();
    server.before = once("/prod/db", { status: 403 });
    expect(await node.read(DB)).toEqual(["hunter22"]);
  });

  test("a 403 for a dead token is not called forbidden", async () => {
    const { node, server } = await setUp();
    await node.checkIn();
    await node.read(DB);
    server.live.clear();
    await expect(node.read(DB)).rejects.toMatchObject({ temporary: true });
  });

  test("a lease taken while the clock was far ahead does not block the next", async () => {
    const { node } = await setUp();
    node.advance(1000 * MINUTE);
    await node.read(DB);
    node.advance(-1000 * MINUTE);
    await node.read(DB, { deploy: "second" });
    expect(node.to("/lease")).toHaveLength(2);
  });

  test.each(["../staging/db", "a//b", "."])("never asks the vault for the path %s", async (path) => {
    const { node } = await setUp();
    await expect(node.read([{ path }])).rejects.toMatchObject({ code: "MANIFEST_PATH" });
    expect(node.sent.filter((sent) => sent.path.includes("/data/"))).toEqual([]);
  });

  test("sends the namespace on every call to the vault, token calls too", async () => {
    const { node } = await setUp({ vault: { namespace: "team/a" } });
    await node.read(DB);
    node.advance(40 * MINUTE);
    await node.credentials.upkeep();
    const calls = node.sent.filter(({ path }) => !path.startsWith("/v1/agent"));
    expect(calls.map(({ path }) => path).join()).toMatch(/revoke-self.*renew-self/);
    expect(new Set(calls.map(({ headers }) => headers["x-vault-namespace"]))).toEqual(new Set(["team/a"]));
  });
});

describe("upkeep", () => {
  const upkeepAfter = async (
    minutes: number,
    prepare: (world: Awaited<ReturnType<typeof setUp>>) => void = () => {},
  ) => {
    const world = await setUp();
    await world.node.checkIn();
    await world.node.restart();
    world.node.advance(minutes * MINUTE);
    prepare(world);
    await world.node.credentials.upkeep();
    return { ...world, calls: world.node.sent.map(({ path }) => path.split("/").at(-1)) };
  };

  test("makes no request while the TTL is high", async () => {
    expect((await upkeepAfter(20)).calls).toEqual([]);
  });

  test("renews when the TTL is low", async () => {
    const { node, calls } = await upkeepAfter(31);
    expect(calls).toEqual(["renew-self"]);
    expect(await node.credentials.tokenTtlMs()).toBeGreaterThan(50 * MINUTE);
  });

  test("asks about a token that it did not get itself", async () => {
    const { calls } = await upkeepAfter(0, ({ node }) => rmSync(node.path("credentials.json")));
    expect(calls).toEqual(["lookup-self", "renew-self"]);
  });

  test("leases again when a renewal is capped or refused", async () => {
    const capped = await upkeepAfter(31, ({ server }) => Object.assign(server, { renewS: 900 }));
    const refused = await upkeepAfter(31, ({ server }) =>
      Object.assign(server, { before: once("renew-self", { status: 400 }) }),
    );
    for (const { node, calls } of [capped, refused]) {
      expect(calls).toEqual(["renew-self", "lease", "login", "revoke-self"]);
      expect(node.to("/lease")[0].json).toEqual({ reason: "renew" });
    }
  });

  test("stays within five leases an hour when every renewal is capped", async () => {
    const { node, server } = await upkeepAfter(0);
    server.renewS = 60;
    for (let minute = 0; minute < 120; minute++) {
      node.advance(MINUTE);
      await node.read(DB, { deploy: `deploy ${minute}` });
      await node.credentials.upkeep();
    }
    expect(node.to("/lease")).toHaveLength(8);
  });

  test("only logs its own failure", async () => {
    const { node } = await upkeepAfter(31, ({ server }) => Object.assign(server, { before: () => ({ status: 500 }) }));
    expect(node.logged.join()).toContain("Token upkeep failed: VAULT_UNAVAILABLE");
  });
});
