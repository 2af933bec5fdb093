import { generateKeyPairSync } from "node:crypto";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { Secret } from "../../src/core/secret.ts";
import { keyringOf } from "../../src/hub/keys/keyring.ts";
import { publicKeyPem } from "../../src/hub/secrets/credentials/jwts.ts";
import { MAX_PATHS, restateAll } from "../../src/hub/secrets/outside-access.ts";
import { addressOf, disableRetired, outsideLinkOf } from "../../src/hub/secrets/outside-link.ts";
import { setUpVault } from "../../src/hub/secrets/setup.ts";
import { checkSecrets } from "../../src/node/agent/doctor/server-checks.ts";
import { vaultSecrets } from "../../src/node/credentials/local-secrets.ts";
import { type Clock, systemClock } from "../../src/platform/clock.ts";
import { undiciHttp } from "../../src/platform/http/undici.ts";
import { vaultAt } from "../../src/platform/vault/vault.ts";
import { openTestHub, type TestHub } from "../hub/harness.ts";
import { callVault, vaultContract } from "../hub/secrets/contract.ts";
import { operatorOf } from "../hub/secrets/operator.ts";
import { describeWith, startVault, until, type Vault } from "../lab/index.ts";
import { MINUTE, nodeFrom, once, testNode } from "../node/credentials/test-node.ts";

const DB = [{ path: "db" }];
const RELEASED_CONFIG = { jwt_supported_algs: ["ES256"], bound_issuer: "tugd", default_role: "tugd-enroll" };

describeWith(["vault"], "a hub with a real Vault", () => {
  let vault: Vault;
  let mounts = 0;
  const hubs: TestHub[] = [];
  const http = undiciHttp({});
  beforeAll(async () => {
    vault = await startVault();
  });
  afterEach(() => Promise.all(hubs.splice(0).map((hub) => hub.close())));
  afterAll(() => Promise.all([http.close(), vault?.stop()]));

  async function planFor(hub: TestHub, { ttlS, maxTtlS } = { ttlS: 3600, maxTtlS: 86_400 }) {
    const publicKey = publicKeyPem((await keyringOf(hub.hub)).signing);
    return { ...hub.hub.settings.vault.outside, publicKey, tokenTtlS: ttlS, tokenMaxTtlS: maxTtlS, replaceKey: false };
  }
  type Plan = Awaited<ReturnType<typeof planFor>>;

  async function setUpNow(plan: Plan) {
    await setUpVault(vaultAt(http, systemClock, addressOf(plan, false)), new Secret(vault.token), plan);
  }

  /** Takes out what 0.1.0 did not write, before the hub can have seen it. */
  async function setUpAsReleased(plan: Plan) {
    await setUpNow({ ...plan, publicKey: publicKeyPem(generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey) });
    const auth = `auth/${plan.mount}`;
    const { accessor } = (await vault.request("GET", "sys/auth")).data[`${plan.mount}/`];
    const own = Object.fromEntries(
      ["lookup", "renew", "revoke"].map((verb) => [`auth/token/${verb}-self`, { capabilities: ["read", "update"] }]),
    );
    const whole = `secret/data/{{identity.entity.aliases.${accessor}.metadata.env_id}}/*`;
    const policy = JSON.stringify({ path: { ...own, [whole]: { capabilities: ["read"] } } });
    await vault.request("PUT", `sys/policies/acl/tugd-lease-${plan.mount}`, { policy });
    await vault.request("DELETE", `${auth}/role/tugd-paths`);
    const whose = { env_id: "env_id", node_id: "node_id", grant_jti: "grant_jti" };
    await vault.request("POST", `${auth}/role/tugd-lease`, { role_type: "jwt", claim_mappings: whose });
    await vault.request("POST", `${auth}/role/tugd-hub`, { role_type: "jwt", claim_mappings: {} });
    await vault.request("POST", `${auth}/config`, { jwt_validation_pubkeys: [plan.publicKey], ...RELEASED_CONFIG });
  }

  async function open(life?: { ttlS: number; maxTtlS: number }, clock?: Clock, prepare = setUpNow) {
    const outside = { addr: vault.addr, mount: `jwt-${++mounts}`, kvMount: "secret", clusterAddrs: [] };
    const hub = await openTestHub({ listen: true, clock, vault: { outside } });
    hubs.push(hub);
    await prepare(await planFor(hub, life));
    return hub;
  }

  async function setUp(prepare = setUpNow) {
    const hub = await open(undefined, undefined, prepare);
    const operator = await operatorOf(hub);
    await operator.set("db", "hunter22");
    await operator.name(DB);
    return { hub, operator, node: await operator.enrolled() };
  }

  vaultContract(open);

  test("a node gets as many paths as are stated, and an old lease brings back a lost one only for a while", async () => {
    const { hub, operator, node } = await setUp();
    const paths = Array.from({ length: MAX_PATHS - 1 }, (_, at) => `shop/${at}`);
    await operator.give(paths, "shop");
    expect(await node.read(paths.map((path) => ({ path })))).toEqual(paths);
    await expect(operator.give(["one/more"], "more")).rejects.toThrow(`n1 name ${MAX_PATHS + 1} secret paths`);
    await expect(operator.give(["shop/*"], "shop")).rejects.toThrow("takes no path with");

    await operator.onStack("shop", "down", {});
    const status = async () => (await callVault(node, `secret/data/${operator.env}/shop/0`, node.token())).status;
    await until(async () => (await status()) === 403);
    await callVault(node, `auth/jwt-${mounts}/login`, "", node.to("/login").at(-1).json);
    hub.advance(17 * MINUTE);
    hub.setBack(17 * MINUTE);
    await restateAll(hub.hub, outsideLinkOf(hub.hub));
    expect(await status()).toBe(403);
  });

  test("a set-up from 0.1.0 keeps working, is named by doctor, and narrows the tokens in use once it is run again", async () => {
    const { hub, operator } = await setUp(setUpAsReleased);
    await operator.set("unnamed", "theirs");
    const node = await operator.enrolled();
    expect(await node.read([...DB, { path: "unnamed" }])).toEqual(["hunter22", "theirs"]);
    expect(await checkSecrets(node, node.http)).toMatchObject({
      status: "warn",
      remedy: expect.stringContaining("vault-setup"),
    });
    expect((await hub.ok("GET", "/v1/fleet")).warnings).toEqual([expect.stringContaining("vault-setup")]);
    await operator.give(["a+b"], "odd");
    expect((await hub.ok("GET", "/v1/vault")).obstacles).toEqual([expect.stringContaining("a+b")]);
    await operator.onStack("odd", "down", {});

    await setUpNow(await planFor(hub));
    await node.checkIn();
    expect((await callVault(node, `secret/data/${operator.env}/db`, node.token())).status).toBe(200);
    expect((await callVault(node, `secret/data/${operator.env}/unnamed`, node.token())).status).toBe(403);
    expect(await checkSecrets(node, node.http)).toMatchObject({ status: "ok" });
  });

  test("gives the hub no right outside tugd's mounts but to disable an entity", async () => {
    await open();
    const { policy } = (await vault.request("GET", `sys/policies/acl/tugd-hub-jwt-${mounts}`)).data;
    const outside = Object.keys(JSON.parse(policy).path).filter((path) => !/^secret\/|-self$/.test(path));
    expect(outside).toEqual(["identity/entity/id/+"]);
  });

  test("numbers and flags are values, also after another key is set, and a structure is refused", async () => {
    const { operator, node } = await setUp();
    const body =
      '{"data": {"a": 5432, "b": 0.000001, "c": 1e+21, "d": true, "e": [1], "f": null, "g": {"value": "1"}}}';
    await fetch(`${vault.addr}/v1/secret/data/${operator.env}/n`, {
      method: "POST",
      headers: { "x-vault-token": vault.token },
      body,
    });
    await operator.set("n", "more", "h");
    await operator.name([{ path: "n", key: "h" }]);
    const read = (keys: string) => node.read([...keys].map((key) => ({ path: "n", key })));
    expect(await read("abcd")).toEqual(["5432", "0.000001", "1e+21", "true"]);
    await expect(read("efg")).rejects.toThrow(/not a scalar but a list.*but null.*but an object/);
  });

  test("tells a destroyed version and a forbidden path from one whose deletion is still to come", async () => {
    const { hub, operator, node } = await setUp();
    await vault.request("POST", `secret/destroy/${operator.env}/db`, { versions: [1] });
    await vault.request("POST", `secret/metadata/${operator.env}/later`, { delete_version_after: "24h" });
    await operator.set("later", "still here");
    await operator.name([{ path: "later" }], "later");
    await expect(node.read(DB)).rejects.toThrow(/version 1 was deleted and destroyed/);
    const undeleted = await hub.call("POST", `${operator.secrets}/undelete`, { path: "db" });
    expect(undeleted.body.detail).toContain("has been erased");
    await expect(node.read(DB, { mount: "other" })).rejects.toThrow(/forbidden/);
    expect(await node.read([{ path: "later" }])).toEqual(["still here"]);
  });

  test("while it is sealed the hub answers 503, reads are temporary, and a revocation waits for it", async () => {
    const { hub, operator, node } = await setUp();
    const revoked = await operator.enrolled("n2");
    await Promise.all([node.read(DB), revoked.read(DB)]);
    await vault.seal();
    try {
      hub.advance(15_000);
      expect(await node.checkIn()).toMatchObject({ status: 503, json: { code: "VAULT_UNAVAILABLE" } });
      await expect(node.read(DB)).rejects.toMatchObject({ temporary: true, message: "The vault is sealed." });
      await expect(operator.set("db", "x")).rejects.toThrow("503");
      await operator.name([{ path: "unchecked" }], "later", { nodes: ["n2"] });
      await operator.revoke("n2");
    } finally {
      await vault.unseal();
    }
    expect(await node.read(DB)).toEqual(["hunter22"]);
    await disableRetired(hub.hub, outsideLinkOf(hub.hub));
    expect((await callVault(revoked, `secret/data/${operator.env}/db`, revoked.token())).status).toBe(403);
  });

  test("a node whose entity was deleted in the vault holds up no other revocation", async () => {
    const { hub, operator, node } = await setUp();
    const other = await operator.enrolled("n2");
    await other.read(DB);
    const { entity_id } = (await callVault(node, "auth/token/lookup-self", node.token())).body.data;
    await vault.request("DELETE", `identity/entity/id/${entity_id}`);
    await operator.revoke("n1");
    await operator.revoke("n2");
    await disableRetired(hub.hub, outsideLinkOf(hub.hub));
    expect((await callVault(other, `secret/data/${operator.env}/db`, other.token())).status).toBe(403);
  });

  test("a token that only copies a node's meta is not that node", async () => {
    const { hub, node } = await setUp();
    await node.read(DB);
    const { meta } = (await callVault(node, "auth/token/lookup-self", node.token())).body.data;
    const token = (await vault.request("POST", "auth/token/create", { meta, policies: ["default"] })).auth.client_token;
    expect((await hub.call("POST", "/v1/agent/checkin", node.to("/checkin")[0].json, { token })).status).toBe(401);
  });

  test("follows a standby's 307 to a configured address, and to no other", async () => {
    const { operator } = await setUp();
    const standby = "http://127.0.0.1:1";
    const settings = (cluster_addrs: string[]) => ({ vault: { addr: standby, mount: `jwt-${mounts}`, cluster_addrs } });
    const redirecting = async (cluster: string[]) => {
      const node = await nodeFrom(await operator.join("n2"), settings(cluster));
      node.intercept = ({ url, path }) =>
        url.startsWith(`${standby}/`) ? { status: 307, headers: { location: vault.addr + path } } : undefined;
      return node;
    };
    expect(await (await redirecting([vault.addr])).read(DB)).toEqual(["hunter22"]);
    const wary = await redirecting([]);
    await expect(wary.read(DB)).rejects.toThrow(/not a configured address/);
    expect(wary.sent).toHaveLength(1);
  });

  test("names the clock when the hub's is ahead of the vault's, or behind it", async () => {
    let lateMs = 0;
    const { hub, operator } = await setUp();
    hub.advance(30 * MINUTE);
    await expect((await nodeFrom(await operator.join("n2"))).checkIn()).rejects.toMatchObject({ code: "CLOCK_WRONG" });
    const behind = await open(undefined, { ...systemClock, now: () => Date.now() - lateMs });
    const late = await operatorOf(behind);
    const enrolled = await late.enrolled("n3");
    lateMs = 120 * MINUTE;
    await expect(enrolled.read(DB)).rejects.toMatchObject({ code: "CLOCK_WRONG" });
    await expect((await nodeFrom(await late.join("n4"))).checkIn()).rejects.toThrow(/hub's clock/);
  });

  test("a stray 403 from it on a renewal strands nobody", async () => {
    const { node } = await setUp();
    node.advance(31 * MINUTE);
    node.intercept = once("/renew-self", { status: 403 });
    await node.credentials.upkeep();
    expect((await node.checkIn()).status).toBe(200);
  });

  test("`tugd apply` reads with VAULT_ADDR and VAULT_TOKEN, and says when that token is dead", async () => {
    await vault.put("laptop/db", { value: "hunter22" });
    const node = await testNode({ node_id: "n1", env_id: "laptop", hub: { url: vault.addr } });
    const read = (env: object) =>
      vaultSecrets(node, node.http, env)?.read(
        [{ var: "DB", path: "db", key: "value" }],
        "apply",
        new AbortController().signal,
      );
    expect((await read(vault.env))?.get("DB")?.reveal()).toBe("hunter22");
    await expect(read({ ...vault.env, VAULT_TOKEN: "wrong" })).rejects.toThrow(/does not accept VAULT_TOKEN/);
    expect(read({})).toBeUndefined();
  });
});
