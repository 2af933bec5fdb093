import { expect, test } from "vitest";
import { systemClock } from "../../src/platform/clock.ts";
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

  /** Two nodes that run a privileged bundle, and a deployer without that right. */
  async function privilegedFleet() {
    const hub = await open();
    const nodes = [await addNode(hub, "a"), await addNode(hub, "b")];
    const root = await bundleOf("root", { "tugd.yaml": "allow_privileged: true\n" });
    const plain = await create(hub, { name: "plain", role: "deployer" });
    const deploy = async (bundle, request = {}) => {
      const published = await publish(hub, bundle, request);
      for (const node of nodes) await node.tick();
      return published;
    };
    await deploy(root);
    const status = async (path: string, body = {}) =>
      (await hub.call("POST", path.startsWith("/") ? path : `${stackPath()}/${path}`, body, plain)).status;
    return { hub, nodes, root, deploy, status };
  }

  test("a deployer cannot refresh a privileged bundle or roll back to one, but may leave it", async () => {
    const { nodes, root, deploy, status } = await privilegedFleet();
    expect(await status("refresh")).toBe(403);
    const ordinary = await bundleOf("2");
    await deploy(ordinary, { nodes: ["a"] });
    expect([await status("rollback"), await status("refresh", { waves: { sizes: "1,100%" } })]).toEqual([403, 403]);
    expect(await nodes[0].directive()).toMatchObject({ action: "none", desired_sha: ordinary.sha });
    expect(await status("refresh", { nodes: ["a"] })).toBe(200);
    await deploy(root, { allow_rollback: true });
    expect([await status("rollback", { nodes: ["a"] }), await status("down")]).toEqual([200, 200]);
  });

  test("a deployer cannot send nodes to a privileged bundle by ending a rollout, or by letting one go on", async () => {
    const { hub, root, deploy, status } = await privilegedFleet();
    const waves = { sizes: "1,100%", bake_s: 3600 };
    const away = `/v1/rollouts/${(await deploy(await bundleOf("2"), { waves })).rollout_id}`;
    expect([await status(`${away}/abort`), await status("down", { nodes: ["b"] })]).toEqual([403, 403]);
    expect((await hub.ok("GET", away)).state).toBe("running");
    await hub.ok("POST", `${away}/abort`);

    const back = `/v1/rollouts/${(await deploy(root, { waves, allow_rollback: true })).rollout_id}`;
    expect([await status(`${back}/pause`), await status(`${back}/resume`)]).toEqual([200, 403]);
    await hub.ok("POST", `${back}/resume`);
    expect([await status("freeze"), await status("unfreeze")]).toEqual([204, 403]);
  });

  test("a deployer cannot roll back to a release that only its node knows", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    await publish(hub, await bundleOf("1"));
    await node.tick();
    node.stacks.get("shop").previous_sha = "f".repeat(64);
    await node.checkin();
    const plain = await create(hub, { name: "plain", role: "deployer" });
    expect((await hub.call("POST", `${stackPath()}/rollback`, {}, plain)).body.detail).toContain("may be privileged");
    await hub.ok("POST", `${stackPath()}/rollback`, {});
  });

  test("a deployer cannot choose what a privileged stack runs through its secrets, or while no node has it", async () => {
    const hub = await open();
    const settings = "allow_privileged: true\nvars: [TAG]\nsecrets: {IMAGE: {path: root, key: image}}\n";
    const [vars, secrets] = ["/v1/envs/default/vars", "/v1/envs/default/secrets"];
    await hub.ok("PUT", secrets, { path: "root", key: "image", value: "good" });
    await publish(hub, await bundleOf("1", { "tugd.yaml": settings }));
    const plain = await create(hub, { name: "plain", role: "deployer" });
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
