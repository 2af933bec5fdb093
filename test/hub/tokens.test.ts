import { expect, test } from "vitest";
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
