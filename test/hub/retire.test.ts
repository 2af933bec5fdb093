import { expect, test } from "vitest";
import { decodeLogin } from "../../src/protocol/login.ts";
import { addNode, bundleOf, deployInTurn, publish, stackPath, states } from "./fleet.ts";
import { onBothDatabases, type TestHub } from "./harness.ts";
import { enrol, openScene } from "./placement/scene.ts";

const look = (hub: TestHub, node = "a") => hub.ok("GET", `/v1/nodes/${node}/retirement`);
const retire = (hub: TestHub, node = "a") => hub.call("POST", `/v1/nodes/${node}/retire`);
const stateOf = async (hub: TestHub, node = "a") => (await hub.ok("GET", `/v1/nodes/${node}`)).node.state;
const refusal = (text: string) => ({ status: 409, body: { detail: expect.stringContaining(text) } });

onBothDatabases("retiring a node", (open) => {
  async function twoNodes() {
    const hub = await open();
    const [a, b] = [await addNode(hub, "a"), await addNode(hub, "b")];
    await deployInTurn(hub, [a, b], "1");
    return { hub, a, b };
  }

  test("it is revoked only once its stacks are down, their data is kept, and no other node is touched", async () => {
    const { hub, a } = await twoNodes();
    const data = [{ service: "db", target: "/data" }];
    a.stacks.set("shop", { ...a.stacks.get("shop"), data });
    await a.checkin();
    expect(await look(hub)).toMatchObject({ stacks: [{ stack: "shop", fate: "to_take_down", elsewhere: 1, data }] });
    expect(await states(hub)).toEqual({ a: "healthy", b: "healthy" });

    await retire(hub);
    const ordered = await a.directive();
    expect(ordered).toMatchObject({ action: "down", purge_volumes: false });
    expect((await retire(hub)).body).toMatchObject({ retired: false, stacks: [{ fate: "going_down" }] });
    expect(await a.directive()).toEqual(ordered);

    await a.tick();
    expect((await retire(hub)).body.retired).toBe(true);
    expect([await stateOf(hub), await states(hub)]).toEqual(["revoked", { b: "healthy" }]);
    expect((await retire(hub)).body.retired).toBe(true);
  });

  test("a node that is offline does not count as running the stack elsewhere", async () => {
    const { hub, a } = await twoNodes();
    hub.advance(600_000);
    await a.checkin();
    expect((await look(hub)).stacks).toMatchObject([{ elsewhere: 0 }]);
  });

  test("a stack that is published meanwhile is taken down too", async () => {
    const { hub, a } = await twoNodes();
    await retire(hub);
    await a.tick();
    await publish(hub, await bundleOf("1", {}, { stack: "blog" }));
    expect((await retire(hub)).body.retired).toBe(false);
    expect((await a.directive("blog")).action).toBe("down");
  });

  test("an offline node is left as it is until it is declared destroyed", async () => {
    const { hub } = await twoNodes();
    hub.advance(600_000);
    expect(await retire(hub)).toMatchObject(refusal("tugd node fence a --destroyed"));
    expect((await look(hub)).stacks).toMatchObject([{ fate: "to_take_down" }]);
    await hub.ok("POST", "/v1/nodes/a/fence", { reason: "burnt", destroyed: true });
    expect((await retire(hub)).body).toMatchObject({ retired: true, stacks: [] });
  });

  test("a node that never enrolled goes at once", async () => {
    const { hub } = await twoNodes();
    await hub.ok("POST", "/v1/envs/default/nodes", { node_id: "typo" });
    expect((await retire(hub, "typo")).body.retired).toBe(true);
  });

  test("an open rollout is not aborted", async () => {
    const { hub } = await twoNodes();
    const { rollout_id } = await publish(hub, await bundleOf("2"), { waves: { sizes: "1,100%" } });
    expect(await retire(hub, "b")).toMatchObject(refusal(`tugd rollout abort ${rollout_id}`));
    expect((await hub.ok("GET", "/v1/stacks")).stacks).toMatchObject([{ stack: "shop", rollout_id }]);
  });

  test("a paused stack is in the way, and a local one is left running", async () => {
    const { hub, a } = await twoNodes();
    const shop = a.stacks.get("shop");
    a.stacks.set("shop", { ...shop, paused: true });
    a.stacks.set("own", { name: "own", applied_sha: "a".repeat(64), containers: [] });
    await a.checkin();
    expect(await retire(hub)).toMatchObject(refusal("tugd resume shop"));
    a.stacks.set("shop", shop);
    await a.checkin();
    await retire(hub);
    await a.tick();
    expect((await retire(hub)).body).toMatchObject({ retired: true, stacks: [{ stack: "own", fate: "stays" }] });
  });

  test("a placed stack has to be moved first, and then the node leaves the plan", async () => {
    const { hub, save, listing } = await openScene(open, ["a", "b"]);
    await enrol(hub, "a");
    expect((await save({ db: ["a"] })).status).toBe(200);
    expect(await retire(hub)).toMatchObject(refusal("tugd placement move db --from a"));
    expect((await save({ db: ["b"] })).status).toBe(200);
    expect((await retire(hub)).body).toMatchObject({ retired: true, in_plan: false });
    expect(Object.keys((await listing()).plan.nodes)).toEqual(["b"]);
  });

  test("a spare standby leaves the plan with its node, but not the last one", async () => {
    const { hub, save, listing } = await openScene(open);
    for (const node of ["b", "c"]) await enrol(hub, node);
    expect((await save({ web: ["a", "b", "c"] })).status).toBe(200);
    expect((await retire(hub, "c")).body.retired).toBe(true);
    expect((await listing()).plan.deployments.web.instances).toMatchObject([{ node: "a" }, { node: "b" }]);
    expect(await retire(hub, "b")).toMatchObject(refusal("The plan needs b for web"));
  });

  test("the list of stacks counts nodes by state, within a token's limits", async () => {
    const { hub, a } = await twoNodes();
    await publish(hub, await bundleOf("1", {}, { stack: "blog" }), { nodes: ["a"] });
    await hub.ok("POST", `${stackPath()}/freeze`);
    hub.advance(600_000);
    await a.checkin();
    const shop = { stack: "shop", frozen: true, published: true, states: { healthy: 1, offline: 1 } };
    expect((await hub.ok("GET", "/v1/stacks")).stacks).toMatchObject([{ stack: "blog", states: { pending: 1 } }, shop]);
    const { token } = await hub.ok("POST", "/v1/tokens", { name: "t", role: "viewer", stacks: ["shop"] });
    expect((await hub.ok("GET", "/v1/stacks", undefined, { token })).stacks).toMatchObject([shop]);
  });
});

onBothDatabases("removing an environment", (open) => {
  test("it needs its nodes gone, and a later one of the same name inherits nothing", async () => {
    const hub = await open();
    const env = "staging";
    await hub.ok("POST", "/v1/envs", { env_id: env, production: false });
    const [a, other] = [await addNode(hub, "a", { env }), await addNode(hub, "other")];
    const bundle = await bundleOf("1");
    await publish(hub, bundle);
    const { generation } = await publish(hub, bundle, { env });
    for (const node of [a, other]) await node.tick();
    await hub.ok("PUT", `/v1/envs/${env}/secrets`, { path: "shop/db", key: "value", value: "hunter2" });
    await hub.ok("POST", `/v1/envs/${env}/vars`, { values: { A: "1" } });
    const tokenFor = async (name: string, envs: string[]) => ({
      token: (await hub.ok("POST", "/v1/tokens", { name, role: "viewer", envs })).token,
    });
    const [only, both] = [await tokenFor("only", [env]), await tokenFor("both", [env, "default"])];
    for (const [name, envs] of Object.entries({ all: [], both: [env, "default"], only: [env] }))
      await hub.ok("POST", "/v1/channels", { name, envs, url: "http://127.0.0.1:1/", on: ["key.rotated"] });

    expect(await hub.call("DELETE", "/v1/envs/default")).toMatchObject(refusal("always exists"));
    expect(await hub.call("DELETE", `/v1/envs/${env}`)).toMatchObject(refusal("still has nodes: a"));
    await retire(hub);
    await a.tick();
    await retire(hub);
    const losses = {
      env_id: env,
      stacks: ["shop"],
      secrets: ["shop/db"],
      vars: 1,
      nodes: ["a"],
      tokens: ["only"],
      channels: ["only"],
    };
    expect(await hub.ok("GET", `/v1/envs/${env}/removal`)).toEqual(losses);
    expect(await hub.ok("DELETE", `/v1/envs/${env}`)).toEqual(losses);

    expect((await hub.call("GET", "/v1/whoami", undefined, only)).status).toBe(401);
    expect((await hub.ok("GET", "/v1/whoami", undefined, both)).envs).toEqual(["default"]);
    expect((await hub.ok("GET", "/v1/channels")).channels).toMatchObject([
      { name: "all", envs: [] },
      { name: "both", envs: ["default"] },
    ]);
    expect(await states(hub)).toEqual({ other: "healthy" });
    expect((await hub.call("GET", `${stackPath()}/bundles/${bundle.sha}`)).status).toBe(200);
    await hub.ok("POST", "/v1/envs", { env_id: env, production: true });
    const nothing = { env_id: env, stacks: [], secrets: [], vars: 0, nodes: [], tokens: [], channels: [] };
    expect(await hub.ok("GET", `/v1/envs/${env}/removal`)).toEqual(nothing);
    await addNode(hub, "a", { env });
    expect((await publish(hub, bundle, { env })).generation).toBeGreaterThan(generation + 1);
  });
});

onBothDatabases("a login line", (open) => {
  test("gives its token once, within an hour, unless that is revoked", async () => {
    const hub = await open();
    const create = (name: string) => hub.ok("POST", "/v1/tokens", { name, role: "viewer" });
    const use = ({ login }) => hub.call("POST", "/v1/login", { code: decodeLogin(login).code }, { token: null });
    const [ada, late, gone] = [await create("ada"), await create("late"), await create("gone")];
    expect(JSON.stringify(decodeLogin(ada.login))).not.toContain(ada.token);
    const replies = await Promise.all([use(ada), use(ada)]);
    expect(replies.map(({ status }) => status).sort()).toEqual([200, 401]);
    expect(replies.find(({ status }) => status === 200).body).toEqual({ name: "ada", token: ada.token });
    await hub.ok("DELETE", "/v1/tokens/gone");
    expect((await use(gone)).status).toBe(401);
    hub.advance(3_600_000);
    expect((await use(late)).status).toBe(401);
    expect((await hub.ok("GET", "/v1/whoami", undefined, { token: late.token })).name).toBe("late");
  });
});
