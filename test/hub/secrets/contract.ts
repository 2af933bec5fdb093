import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { until } from "../../lab/index.ts";
import { MINUTE, nodeFrom, once, type TestNode } from "../../node/credentials/test-node.ts";
import type { TestHub } from "../harness.ts";
import { operatorOf } from "./operator.ts";

export type OpenWithVault = (life?: { ttlS: number; maxTtlS: number }) => Promise<TestHub>;

const VALUES: string[] = JSON.parse(
  readFileSync(new URL("../../fixtures/secret-values.json", import.meta.url), "utf8"),
);
const DB = [{ path: "db" }];
const REFUSED = { code: "AGENT_UNAUTHENTICATED" };

/** Calls the node's vault as any client of Vault would. */
export async function callVault(node: TestNode, route: string, token: string, json?: object) {
  const reply = await fetch(`${node.config.vault.addr ?? node.config.hub?.url}/v1/${route}`, {
    method: json ? "POST" : "GET",
    headers: { "x-vault-token": token },
    body: json && JSON.stringify(json),
  });
  return { status: reply.status, body: await reply.json().catch(() => undefined) };
}

/** What a node and an operator can count on, whichever vault the hub uses. */
export function vaultContract(open: OpenWithVault) {
  async function setUp(life?: Parameters<OpenWithVault>[0]) {
    const hub = await open(life);
    const operator = await operatorOf(hub);
    await operator.set("db", "hunter22");
    await operator.name(DB);
    return { hub, operator };
  }

  describe("Vault's routes", () => {
    test("a token says whose it is, renews, and ends when it revokes itself", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      const { data } = (await callVault(node, "auth/token/lookup-self", node.token())).body;
      expect(data).toMatchObject({ renewable: true, creation_ttl: 3600, explicit_max_ttl: 0 });
      expect(data.meta).toEqual({
        env_id: operator.env,
        node_id: "n1",
        role: "tugd-enroll",
        grant_jti: expect.any(String),
      });
      const renewed = await callVault(node, "auth/token/renew-self", node.token(), {});
      expect(renewed.body.auth).toMatchObject({ client_token: node.token(), renewable: true });
      expect((await callVault(node, "auth/token/revoke-self", node.token(), {})).status).toBe(204);
      expect((await callVault(node, "auth/token/lookup-self", node.token())).status).toBe(403);
    });

    test("a bad JWT, and a grant offered for another role, are 400", async () => {
      const node = await nodeFrom(await (await setUp()).operator.join());
      const logins = [{ jwt: "nonsense" }, { jwt: `${node.grant.slice(0, -8)}AAAAAAAA` }];
      for (const login of [...logins, ...["tugd-lease", "tugd-hub"].map((role) => ({ jwt: node.grant, role }))]) {
        expect((await callVault(node, `auth/${node.config.vault.mount}/login`, "", login)).status).toBe(400);
      }
    });

    test("a grant's token reads no secrets, and a leased one only its own environment's", async () => {
      const { hub, operator } = await setUp();
      const other = await operatorOf(hub, `${operator.env}-x`);
      await other.set("db", "theirs");
      const node = await operator.enrolled();
      const read = (path: string) => callVault(node, `secret/data/${path}`, node.token());
      expect((await read(`${operator.env}/db`)).status).toBe(403);
      await node.read(DB);
      expect((await read(`${operator.env}/db`)).body.data).toMatchObject({
        data: { value: "hunter22" },
        metadata: { version: 1 },
      });
      await operator.forget("db");
      expect(await read(`${operator.env}/db`)).toEqual({ status: 404, body: { errors: [] } });
      expect((await read(`${other.env}/db`)).status).toBe(403);
    });

    test("a token at its maximum TTL is replaced by a leased one", async () => {
      const { hub, operator } = await setUp({ ttlS: 300, maxTtlS: 300 });
      const node = await operator.enrolled();
      const first = node.token();
      hub.advance(5000);
      await until(() => node.credentials.upkeep().then(() => node.token() !== first), { intervalMs: 1000 });
      expect(node.to("/lease").map(({ json }) => json)).toEqual([{ reason: "renew" }]);
      expect((await node.checkIn()).status).toBe(200);
    });
  });

  describe("secrets", () => {
    test("every value arrives exactly, under any path and key", async () => {
      const { operator } = await setUp();
      const entries = VALUES.map((_, at) => ({ path: "billing/é 50%?#/api", key: `key ${at}` }));
      await Promise.all(entries.map(({ path, key }, at) => operator.set(path, VALUES[at], key)));
      await operator.name(entries);
      expect(await (await operator.enrolled()).read(entries)).toEqual(VALUES);
    });

    test("a pinned version stays as it was", async () => {
      const { operator } = await setUp();
      expect((await operator.set("db", "rotated")).version).toBe(2);
      expect(await (await operator.enrolled()).read([{ path: "db", version: 1 }, ...DB])).toEqual([
        "hunter22",
        "rotated",
      ]);
    });

    test("SECRET_MISSING says which cause, for each variable, and no value", async () => {
      const { hub, operator } = await setUp();
      await operator.set("db", "rotated");
      await hub.ok("DELETE", `${operator.secrets}?path=db&version=1`);
      await operator.give(["nothing"], "other");
      await operator.forget("nothing");
      const entries = [
        { path: "nothing" },
        { path: "db", key: "toString" },
        { path: "db", version: 9 },
        { path: "db", version: 1 },
      ];
      const failure = await (await operator.enrolled()).read(entries).catch((error) => error);
      expect(failure.code).toBe("SECRET_MISSING");
      expect(failure.message).toMatch(
        /^V0 .*no such path\. V1 .*no such key.* V2 .*no such version.* V3 .*version 1 was deleted\.$/,
      );
      expect(failure.message).not.toMatch(/hunter22|rotated/);
    });

    test("are listed and deleted by key, version or whole, with an event but never a value", async () => {
      const { hub, operator } = await setUp();
      await operator.set("a/b/c", "first-value", "one");
      await operator.set("a/b/c", "second-value", "two");
      await hub.ok("DELETE", `${operator.secrets}?path=a/b/c&key=one`);
      await hub.ok("DELETE", `${operator.secrets}?path=db`);
      expect((await hub.ok("GET", operator.secrets)).secrets).toMatchObject([
        { path: "a/b/c", keys: ["two"], version: 3, deleted: false },
        { path: "db", keys: [], version: 1, deleted: true },
      ]);
      expect((await operator.set("db", "again")).version).toBe(2);
      await hub.ok("DELETE", `${operator.secrets}?path=a/b/c&all_versions=true`);
      expect((await hub.ok("GET", operator.secrets)).secrets).toMatchObject([{ path: "db" }]);
      for (const query of ["path=a/b/c", "path=db&key=other", "path=x&all_versions=true"]) {
        expect((await hub.call("DELETE", `${operator.secrets}?${query}`)).status).toBe(404);
      }
      const events = await hub.hub.db.selectFrom("events").selectAll().where("kind", "like", "secret.%").execute();
      expect(events.map((event) => event.actor)).toEqual(Array(7).fill("admin"));
      expect(JSON.stringify(events)).not.toMatch(/hunter22|-value/);
    });

    test("are undone by a rollback, in a new version with all its keys", async () => {
      const { hub, operator } = await setUp();
      const node = await operator.enrolled();
      const back = (request = {}) => hub.call("POST", `${operator.secrets}/rollback`, { path: "db", ...request });
      expect((await back()).body.code).toBe("CONFLICT");
      await operator.set("db", "typo");
      await operator.set("db", "typo");
      expect((await back()).body).toMatchObject({ version: 4, to: 1, used_by: ["app"] });
      expect(await node.read(DB)).toEqual(["hunter22"]);

      await operator.set("db", "admin", "user");
      await hub.ok("DELETE", `${operator.secrets}?path=db`);
      expect((await back()).body).toMatchObject({ code: "CONFLICT", remedy: expect.stringMatching(/undelete.*--to/) });
      expect((await back({ to: 4 })).body).toMatchObject({ version: 6, to: 4 });
      expect((await back({ to: 2 })).body).toMatchObject({ version: 7, to: 2 });
      expect(await node.read(DB)).toEqual(["typo"]);
      for (const request of [{ to: 5 }, { to: 99 }, { path: "none" }]) expect((await back(request)).status).toBe(404);
      await operator.onStack("app", "freeze");
      expect((await back()).body.code).toBe("STACK_FROZEN");
    });

    test("come back after the deletion of a version, under the same number", async () => {
      const { hub, operator } = await setUp();
      const node = await operator.enrolled();
      const undelete = (request = {}) => hub.call("POST", `${operator.secrets}/undelete`, { path: "db", ...request });
      await operator.set("db", "rotated");
      for (const query of ["", "&version=1"]) await hub.ok("DELETE", `${operator.secrets}?path=db${query}`);
      await expect(node.read(DB)).rejects.toMatchObject({ code: "SECRET_MISSING" });

      expect((await undelete()).body).toMatchObject({ version: 2, used_by: ["app"] });
      expect((await undelete()).body.code).toBe("CONFLICT");
      expect((await undelete({ version: 1 })).body.version).toBe(1);
      expect(await node.read([{ path: "db", version: 1 }, ...DB])).toEqual(["hunter22", "rotated"]);
      for (const request of [{ version: 9 }, { path: "none" }]) expect((await undelete(request)).status).toBe(404);
    });

    test("that are missing refuse a publish, with the command for each, and no node hears of it", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      const entries = [...DB, { path: "db", key: "user" }, { path: "shop/api key" }, { path: "db", version: 7 }];
      const { message } = await operator.name(entries, "shop").catch((error) => error);
      expect(message).toContain("has no value for V1, V2, V3.");
      expect(message).toContain(`tugd secret set db --env ${operator.env} --key user`);
      expect(message).toContain(`tugd secret set 'shop/api key' --env ${operator.env}\\n`);
      expect((await node.checkIn()).json.stacks).toMatchObject([{ name: "app" }]);
    });

    test("cannot be set outside their environment, or in one that does not exist", async () => {
      const { hub, operator } = await setUp();
      for (const path of ["../other/db", "/db", "db/", ""]) {
        expect((await hub.call("PUT", operator.secrets, { path, value: "x" })).status).toBe(422);
      }
      expect((await hub.call("PUT", "/v1/envs/typo/secrets", { path: "db", value: "x" })).status).toBe(404);
    });

    test("a freeze blocks changes to those that the stack names, and to no others", async () => {
      const { hub, operator } = await setUp();
      await operator.enrolled();
      await operator.publish("shop", "secrets: {DB: {path: db}}");
      await operator.onStack("shop", "freeze");
      await expect(operator.set("db", "typo")).rejects.toThrow("STACK_FROZEN");
      expect((await hub.call("DELETE", `${operator.secrets}?path=db`)).body.code).toBe("STACK_FROZEN");
      await operator.set("other", "fine");
      await operator.onStack("shop", "unfreeze");
      expect((await operator.set("db", "rotated")).version).toBe(2);
    });
  });

  describe("a node's secrets", () => {
    /** Those of `paths` that the token which the node holds can read, with no word to the hub. */
    async function readable(node: TestNode, ...paths: string[]) {
      const route = (path: string) => `secret/data/${node.config.env_id}/${path}`;
      const replies = await Promise.all(paths.map((path) => callVault(node, route(path), node.token())));
      return paths.filter((_, at) => replies[at].status !== 403);
    }
    const runs = (sha: string, name = "shop") => [{ name, applied_sha: sha, containers: [] }];

    test("are those that its own stacks name, whatever it claims to run", async () => {
      const { operator } = await setUp();
      const [node, other] = [await operator.enrolled(), await operator.enrolled("n2")];
      await operator.give(["shop/key"], "shop", { nodes: ["n1"] });
      const canary = await operator.give(["shop/canary"], "shop", { nodes: ["n2"] });
      const billing = await operator.give(["billing/db"], "billing", { nodes: ["n2"] });
      await operator.set("shop/key/deeper", "unnamed");
      await node.checkIn([...runs(canary), ...runs(billing, "billing")]);
      await Promise.all([node.read(DB), other.read(DB)]);
      const all = ["db", "shop/key", "shop/key/deeper", "shop/canary", "billing/db", "never/set"];
      expect(await readable(node, ...all)).toEqual(["db", "shop/key"]);
      expect(await readable(other, ...all)).toEqual(["db", "shop/canary", "billing/db"]);
    });

    test("grow with a publish at once, with the token in hand and no lease", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      await node.read(DB);
      for (let round = 0; round < 7; round++) {
        await operator.give([`shop/${round}`], "shop");
        // All that a released agent does before it reads.
        await node.checkIn();
        expect(await readable(node, `shop/${round}`)).toHaveLength(1);
      }
      expect(node.to("/lease")).toHaveLength(1);
    });

    test("include a publish that came between a lease and its login", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      node.intercept = async ({ path }) => {
        if (!path.endsWith("/login")) return undefined;
        await operator.give(["shop/late"], "shop");
        return void (await node.checkIn());
      };
      expect(await node.read([{ path: "shop/late" }])).toEqual(["shop/late"]);
    });

    test("keep those of the release that still runs, and come back with a rollback", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      await node.read(DB);
      const seen = () => readable(node, "shop/1", "shop/2", "shop/3");
      const first = await operator.give(["shop/1"], "shop");
      await node.checkIn(runs(first));
      await operator.give(["shop/2"], "shop");
      const third = await operator.give(["shop/3"], "shop", { lockstep: {} });
      await until(async () => (await node.checkIn(runs(first))).json.lockstep?.[0]?.directive);
      expect(await seen()).toEqual(["shop/1", "shop/3"]);

      await operator.onStack("shop", "rollback", { to: first });
      await operator.give(["shop/3"], "shop");
      await node.checkIn(runs(third));
      await node.post("/v1/agent/report", { stack: "shop", sha: third, result: "applied", work: "deploy" });
      expect(await seen()).toEqual(["shop/3"]);
      expect((await operator.onStack("shop", "rollback", { to: first })).status).toBe(200);
      await node.checkIn(runs(third));
      expect(await seen()).toEqual(["shop/1", "shop/3"]);
    });

    test("shrink when a stack is taken down, though the node stays silent and renews its token", async () => {
      const { operator } = await setUp();
      await operator.give(["shop/key"], "shop");
      const node = await operator.enrolled();
      await node.read([{ path: "shop/key" }]);
      await operator.onStack("shop", "down", {});
      await until(async () => (await readable(node, "shop/key")).length === 0);
      await callVault(node, "auth/token/renew-self", node.token(), {});
      expect(await readable(node, "db", "shop/key")).toEqual(["db"]);
    });
  });

  describe("grants", () => {
    test("a second holder of a used grant gets nothing, and the first is not disturbed", async () => {
      const { hub, operator } = await setUp();
      const join = await operator.join();
      const [node, second] = [await nodeFrom(join), await nodeFrom(join)];
      await node.checkIn();
      await expect(second.checkIn()).rejects.toThrow(/already enrolled/);
      await expect(second.read(DB)).rejects.toMatchObject(REFUSED);
      // Nor with no key at all, or with the first holder's proof, which is for another token.
      const login = await callVault(node, `auth/${node.config.vault.mount}/login`, "", { jwt: node.grant });
      const { authorization: _, ...proof } = node.to("/checkin")[0].headers;
      for (const headers of [{}, proof]) {
        const token = login.body.auth?.client_token ?? "none";
        expect(
          (await hub.call("POST", "/v1/agent/checkin", node.to("/checkin")[0].json, { token, headers })).status,
        ).toBe(401);
      }
      expect(await node.read(DB)).toEqual(["hunter22"]);
    });

    test("the first holder can log in again with its key, as after a crash", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      rmSync(node.path("token"));
      writeFileSync(node.path("bootstrap.jwt"), node.grant);
      expect((await node.checkIn()).status).toBe(200);
      expect(node.to("/recover")).toEqual([]);
    });

    test("the next grant supersedes an unused one, and ends an enrolment only once it is used", async () => {
      const { operator } = await setUp();
      const old = await operator.enrolled();
      await old.read(DB);
      const superseded = await nodeFrom(await operator.join());
      const next = await nodeFrom(await operator.join());
      await expect(superseded.checkIn()).rejects.toThrow(/superseded/);
      expect((await old.checkIn()).status).toBe(200);
      expect(await next.read(DB)).toEqual(["hunter22"]);
      await expect(old.checkIn()).rejects.toMatchObject(REFUSED);
      await until(async () => (await callVault(old, `secret/data/${operator.env}/db`, old.token())).status === 403);
    });
  });

  describe("leases", () => {
    test("are given only to a new request that the node's key has signed", async () => {
      const { hub, operator } = await setUp();
      const [node, other] = [await operator.enrolled(), await operator.enrolled("n2")];
      const token = node.token();
      node.intercept = ({ path }) => (path.endsWith("/revoke-self") ? { status: 204 } : undefined);
      await node.read(DB);
      const [{ json, headers }] = node.to("/lease");
      expect((await hub.call("POST", "/v1/agent/lease", json, { token })).status).toBe(403);
      expect((await hub.call("POST", "/v1/agent/lease", json, { headers })).status).toBe(403);
      copyFileSync(node.path("token"), other.path("token"));
      await expect(other.read(DB)).rejects.toThrow(/signed with the key/);
    });

    test("stop at five an hour for each node, with a Retry-After", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      for (let deploy = 0; deploy < 7; deploy++) {
        node.advance(15 * MINUTE);
        expect(await node.read(DB, { deploy: `${deploy}` })).toEqual(["hunter22"]);
      }
      expect([node.to("/lease").length, node.to("/login").length]).toEqual([6, 6]);
      expect(await (await operator.enrolled("n2")).read(DB)).toEqual(["hunter22"]);
    });
  });

  describe("lost credentials", () => {
    test("a node that was off for longer than its token's life recovers alone, once for each challenge", async () => {
      const { hub, operator } = await setUp({ ttlS: 2, maxTtlS: 2 });
      const node = await nodeFrom(await operator.join());
      await until(() => node.checkIn());
      const first = node.token();
      hub.advance(15_000);
      await until(async () => (await callVault(node, "auth/token/lookup-self", first)).status === 403);
      await node.restart();
      expect((await until(() => node.checkIn())).status).toBe(200);
      expect((await hub.call("POST", "/v1/agent/recover", node.to("/recover")[0].json)).status).toBe(401);
    });

    test("a challenge goes stale", async () => {
      const { hub, operator } = await setUp();
      const node = await operator.enrolled();
      rmSync(node.path("token"));
      node.intercept = ({ path }) => void (path.endsWith("/recover") && hub.advance(3 * MINUTE));
      await expect(node.checkIn()).rejects.toThrow(/stale/);
    });

    test("a token that dies between two reads is replaced, not called forbidden", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      await node.read(DB);
      await callVault(node, "auth/token/revoke-self", node.token(), {});
      expect(await node.read(DB)).toEqual(["hunter22"]);
    });

    test("a stray 401 costs no lease and strands nobody", async () => {
      const node = await (await setUp()).operator.enrolled();
      await node.read(DB);
      node.intercept = once("/checkin", { status: 401 });
      await expect(node.checkIn()).rejects.toMatchObject(REFUSED);
      expect((await node.checkIn()).status).toBe(200);
      expect(node.to("/recover")).toEqual([]);
    });

    test("revoking a node ends its check-ins at once, its reads, and its recovery", async () => {
      const { operator } = await setUp();
      const node = await operator.enrolled();
      await node.read(DB);
      await node.checkIn();
      await operator.revoke();
      await expect(node.checkIn()).rejects.toMatchObject(REFUSED);
      await until(async () => (await callVault(node, `secret/data/${operator.env}/db`, node.token())).status === 403);
      await operator.join();
      await expect(node.checkIn()).rejects.toThrow(/revoked/);
      expect(await (await operator.enrolled()).read(DB)).toEqual(["hunter22"]);
    });
  });
}
