import { expect, test } from "vitest";
import { systemClock } from "../../src/system/clock.ts";
import { addNode, bundleOf, publish, stackPath, tryPublish } from "./fleet.ts";
import { onBothDatabases, type TestHub } from "./harness.ts";

const create = async (hub: TestHub, request: object) => ({
  token: (await hub.ok("POST", "/v1/tokens", request)).token,
});

onBothDatabases("operators' tokens", (open) => {
  test("a token is stored only as a hash, and stops working when it expires or is revoked", async () => {
    const hub = await open();
    const brief = await create(hub, { name: "brief", role: "viewer", expires_in_s: 60 });
    const lasting = await create(hub, { name: "lasting", role: "viewer" });
    const stored = JSON.stringify([
      await hub.hub.db.selectFrom("operator_tokens").selectAll().execute(),
      await hub.ok("GET", "/v1/events"),
    ]);
    for (const token of [brief.token, lasting.token, hub.adminToken]) expect(stored).not.toContain(token);
    await hub.ok("GET", "/v1/fleet", undefined, brief);
    hub.advance(61_000);
    expect((await hub.call("GET", "/v1/fleet", undefined, brief)).body).toMatchObject({
      code: "UNAUTHENTICATED",
      detail: expect.stringContaining("expired"),
    });
    await hub.ok("GET", "/v1/fleet", undefined, lasting);
    await hub.ok("DELETE", "/v1/tokens/lasting");
    expect((await hub.call("GET", "/v1/fleet", undefined, lasting)).status).toBe(401);
    expect((await hub.ok("GET", "/v1/tokens")).tokens.map((token) => token.state)).toEqual([
      "active",
      "expired",
      "revoked",
    ]);
  });

  test("a name is never used twice, and the last admin cannot be revoked", async () => {
    const hub = await open();
    expect((await hub.call("DELETE", "/v1/tokens/admin")).status).toBe(409);
    const successor = await create(hub, { name: "successor", role: "admin" });
    await hub.ok("DELETE", "/v1/tokens/admin");
    for (const name of ["admin", "hub"]) {
      expect((await hub.call("POST", "/v1/tokens", { name, role: "viewer" }, successor)).status).toBe(409);
    }
  });

  test("a deployer publishes a privileged bundle, or changes its vars, only if its token says so", async () => {
    const hub = await open();
    await addNode(hub, "a");
    const bundle = await bundleOf("1", { "tugd.yaml": "allow_privileged: true\nvars: [TAG]\n" });
    const plain = await create(hub, { name: "plain", role: "deployer" });
    const trusted = await create(hub, { name: "trusted", role: "deployer", privileged: true });
    expect((await tryPublish(hub, bundle, {}, plain)).status).toBe(403);
    await publish(hub, bundle, {}, trusted);
    expect((await hub.call("POST", "/v1/envs/default/vars", { values: { TAG: "x" } }, plain)).status).toBe(403);
    await publish(hub, await bundleOf("2"), {}, plain);
    expect((await hub.call("POST", `${stackPath()}/rollback`, { to: bundle.sha }, plain)).status).toBe(403);
  });

  test("a deployer cannot choose what a privileged stack runs through its secrets, or while no node has it", async () => {
    const hub = await open();
    const settings = "allow_privileged: true\nvars: [TAG]\nsecrets: {IMAGE: {path: root, key: image}}\n";
    await publish(hub, await bundleOf("1", { "tugd.yaml": settings }));
    const plain = await create(hub, { name: "plain", role: "deployer" });
    const [vars, secrets] = ["/v1/envs/default/vars", "/v1/envs/default/secrets"];
    await hub.ok("PUT", secrets, { path: "root", key: "image", value: "good" });
    const replies = [
      await hub.call("POST", vars, { values: { TAG: "x" } }, plain),
      await hub.call("PUT", secrets, { path: "root", key: "image", value: "evil" }, plain),
      await hub.call("DELETE", `${secrets}?path=root`, undefined, plain),
      await hub.call("PUT", secrets, { path: "root", key: "other", value: "fine" }, plain),
      await hub.call("POST", vars, { stack: "another", values: { TAG: "x" } }, plain),
    ];
    expect(replies.map((reply) => reply.status)).toEqual([403, 403, 403, 200, 200]);
  });

  test("a deployer cannot fill the hub with vars or secrets, and can still change and remove them", async () => {
    const hub = await open({ limits: { vars_per_env: 1, secrets_per_env: 1 } });
    const setVars = (values: object) => hub.call("POST", "/v1/envs/default/vars", { values });
    const setSecret = (path: string) => hub.call("PUT", "/v1/envs/default/secrets", { path, key: "k", value: "v" });
    const replies = [await setVars({ A: "1" }), await setVars({ B: "1" }), await setVars({ A: null, B: "2" })];
    replies.push(await setSecret("a"), await setSecret("b"), await setSecret("a"));
    expect(replies.map((reply) => reply.status)).toEqual([200, 413, 200, 200, 413, 200]);
  });

  test("an address that keeps being refused is slowed, but not its working tokens, its neighbours or /healthz", async () => {
    const hub = await open({
      listen: true,
      limits: { refused_requests: 2 },
      clock: { ...systemClock, elapsed: () => 0 },
    });
    const status = async (path: string, token: string, from = "192.0.2.1") =>
      (await fetch(hub.url + path, { headers: { authorization: `Bearer ${token}`, "x-forwarded-for": from } })).status;
    const statuses = [await status("/v1/envs", hub.adminToken)];
    for (const path of ["/v1/envs", "/v1/auth/token/lookup-self", "/v1/envs"]) statuses.push(await status(path, "no"));
    statuses.push(await status("/v1/envs", "no", "192.0.2.9, 192.0.2.1"), await status("/v1/envs", "no", "192.0.2.2"));
    statuses.push(await status("/v1/envs", hub.adminToken), (await fetch(`${hub.url}/healthz`)).status);
    expect(statuses).toEqual([200, 401, 403, 429, 429, 401, 200, 200]);
  });

  test("a limited token sees and changes nothing of other environments and stacks", async () => {
    const hub = await open();
    await hub.ok("POST", "/v1/envs", { env_id: "hidden-env" });
    const nodes = [await addNode(hub, "a"), await addNode(hub, "hidden-node", { env: "hidden-env" })];
    const theirs = await bundleOf("1", {}, { stack: "hidden-stack" });
    for (const env of ["default", "hidden-env"]) {
      for (const bundle of [await bundleOf("1"), theirs]) await publish(hub, bundle, { env });
    }
    for (const node of nodes) await node.tick();
    const vars = "/v1/envs/default/vars";
    await hub.ok("POST", vars, { stack: "hidden-stack", values: { A: "1" } });
    const limited = await create(hub, { name: "ci", role: "deployer", envs: ["default"], stacks: ["shop"] });
    for (const path of ["/v1/envs", "/v1/nodes", "/v1/nodes/a", "/v1/fleet", "/v1/events", vars]) {
      expect(JSON.stringify(await hub.ok("GET", path, undefined, limited)), path).not.toContain("hidden");
    }
    const refused = [
      await hub.call("GET", "/v1/fleet?env=hidden-env", undefined, limited),
      await hub.call("GET", "/v1/events?stack=hidden-stack", undefined, limited),
      await hub.call("POST", vars, { values: { A: "2" } }, limited),
      await hub.call("POST", vars, { stack: "hidden-stack", values: { A: "2" } }, limited),
      await hub.call("POST", `${stackPath()}/publish`, { sha: theirs.sha }, limited),
      await hub.call("GET", `${stackPath()}/bundles/${theirs.sha}`, undefined, limited),
    ];
    expect(refused.map((reply) => reply.status)).toEqual([403, 403, 403, 403, 422, 404]);
  });
});
