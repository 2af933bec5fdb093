import { expect, onTestFinished, test } from "vitest";
import { until } from "../../lab/index.ts";
import { onBothDatabases } from "../harness.ts";
import { enrol, openScene, type Scene, SHARED_TOKEN } from "./scene.ts";

const listed = (scene: Scene, node: string) => until(async () => node in (await scene.listing()).plan.nodes);

onBothDatabases("nodes added with --placement", (open, dialect) => {
  test("are listed once they have enrolled and answer, and stay out if the operator takes them out", async () => {
    const scene = await openScene(open, ["a", "b"]);
    scene.nodes.a.reachable = false;
    await scene.hub.ok("POST", "/v1/envs/default/nodes", { node_id: "b", placement: { address: scene.addresses.b } });
    const a = await enrol(scene.hub, "a", { address: scene.addresses.a });
    const ask = () => a.call("POST", "/deployments/activate", { service: "blog", node: "a" });
    expect((await ask()).body.code).toBe("PLACEMENT_BLOCKED");
    scene.nodes.a.reachable = true;
    await scene.release((await ask()).body.token);
    expect((await scene.listing()).plan).toMatchObject({ revision: 1, nodes: { a: scene.addresses.a } });
    expect(scene.asked.filter(({ node, bearer }) => node === "b" || bearer.includes(a.placement.token))).toEqual([]);

    await scene.save({}, { nodes: {} });
    expect((await ask()).body.detail).toContain("not in the plan");
  });

  test("act only as themselves, in their own environment, and see only their own tokens", async () => {
    const scene = await openScene(open);
    await scene.hub.ok("POST", "/v1/envs", { env_id: "prod" });
    await scene.save({});
    const [a, b] = [
      await enrol(scene.hub, "a", { address: scene.addresses.a }),
      await enrol(scene.hub, "b", { address: scene.addresses.b }),
    ];
    const stranger = await enrol(scene.hub, "z", { address: null }, "prod");
    const { token } = (await a.call("POST", "/deployments/activate", { service: "blog", node: "a" })).body;
    const asOtherAgent = (node: string) =>
      scene.hub.call("POST", "/deployments/activate", { service: "wiki", node }, { token: SHARED_TOKEN });
    const refused = [
      await b.call("POST", "/deployments/activate", { service: "wiki", node: "a" }),
      await b.call("DELETE", `/deployments/activations/${token}`),
      await b.call("POST", "/deployments/pinned", { service: "blog", node: "a", revision: 1 }),
      await b.call("GET", "/envs/prod/deployments"),
      await stranger.call("GET", "/deployments"),
      await asOtherAgent("a"),
    ];
    expect(refused.map(({ status }) => status)).toEqual(refused.map(() => 403));
    expect((await b.call("PUT", "/deployments", {})).status).toBe(401);
    expect(JSON.stringify((await b.call("GET", "/deployments")).body)).not.toContain(token);
    expect((await a.call("GET", "/deployments")).body.activations[0].token).toBe(token);
    expect((await asOtherAgent("c")).status).toBe(200);
  });

  test("keep their old token until the new one is used, and lose both to a fence until they enrol again", async () => {
    const scene = await openScene(open, ["a", "b"]);
    await scene.save({ shop: ["b"] });
    const status = async (node) => (await node.call("GET", "/deployments")).status;
    const first = await enrol(scene.hub, "a", { address: scene.addresses.a });
    await status(first);
    const second = await enrol(scene.hub, "a");
    expect([await status(first), await status(second), await status(first)]).toEqual([200, 200, 401]);

    await scene.hub.ok("POST", "/v1/nodes/a/fence", { reason: "off" });
    expect(await status(second)).toBe(401);
    scene.nodes.a.running = ["shop"];
    await scene.release((await scene.reserve("shop", "b")).body.token);
    await enrol(scene.hub, "a");
    expect((await scene.reserve("shop", "b")).body.detail).toContain("shop is running on node a");
  });

  test("that own a stack cannot be replaced by another host until the first is fenced", async () => {
    const scene = await openScene(open, ["a"]);
    await scene.save({ shop: ["a"] });
    const enrolOn = async (host: string) => {
      const { placement } = await enrol(scene.hub, "a", { address: scene.addresses.a });
      return scene.hub.call("GET", "/deployments", undefined, {
        token: placement.token,
        headers: { "x-tugd-host": host },
      });
    };
    expect([(await enrolOn("old")).status, (await enrolOn("old")).status]).toEqual([200, 200]);
    expect((await enrolOn("new")).body.detail).toContain("enrolled on another host, which may still run shop");
    await scene.hub.ok("POST", "/v1/nodes/a/fence", { reason: "off" });
    expect((await enrolOn("new")).status).toBe(200);
  });

  test("stay fenced when another host answers for one whose engine would revive a stack", async () => {
    const scene = await openScene(open, ["a", "b"]);
    scene.nodes.a.running = ["shop"];
    await scene.save({ shop: ["a"] });
    const enrolOn = async (host: string) => {
      const { placement } = await enrol(scene.hub, "a", { address: scene.addresses.a });
      await scene.hub.call("GET", "/deployments", undefined, {
        token: placement.token,
        headers: { "x-tugd-host": host },
      });
    };
    await enrolOn("old");
    await scene.hub.ok("POST", "/v1/nodes/a/fence", { reason: "off" });
    scene.nodes.a.running = [];
    await enrolOn("new");
    expect((await scene.save({ shop: ["b"] })).body.detail).toContain("Node a is fenced, but");
    await enrolOn("old");
    expect((await scene.save({ shop: ["b"] })).status).toBe(200);
  });

  test("must have an id and an address that a plan can hold", async () => {
    const { hub } = await openScene(open);
    const add = (node_id: string, address: string | null) =>
      hub.call("POST", "/v1/envs/default/nodes", { node_id, placement: { address } });
    expect([(await add("web.1", null)).status, (await add("web1", "web1:8775")).status]).toEqual([422, 422]);
  });

  test("behind NAT are asked afresh over their long poll, whichever hub holds it", async () => {
    const scene = await openScene(open, ["a", "b"]);
    const holder = dialect === "postgres" ? await scene.another() : scene.hub;
    const b = await enrol(scene.hub, "b", { address: null });
    let polling = true;
    onTestFinished(() => {
      polling = false;
    });
    const nonces = new Set();
    void (async () => {
      let poll = {};
      while (polling) {
        const { body } = await b.call("POST", "/deployments/poll", { ...poll, wait_s: 30 }, holder);
        if (holder.hub.stopping.aborted) return;
        for (const { nonce } of body.questions) nonces.add(nonce);
        const answers = body.questions.map(({ nonce, service }) => ({ nonce, state: scene.stateOf("b", service) }));
        poll = { cursor: body.cursor, answers };
      }
    })();
    await listed(scene, "b");
    scene.addresses.b = null;
    expect((await scene.save({ shop: ["a"] })).status).toBe(200);
    const before = nonces.size;
    await scene.release((await scene.reserve("shop", "a")).body.token);
    scene.nodes.b.running = ["shop"];
    expect((await scene.reserve("shop", "a")).body.detail).toContain("shop is running on node b");
    expect(nonces.size).toBe(before + 2);
  });

  test("behind NAT are not taken at the word of a check-in, an old answer or another node", async () => {
    const scene = await openScene(open, ["a", "b"], { placement: { inspectTimeoutMs: 1500 } });
    const nat = { nodes: { b: null } };
    await scene.save({}, nat);
    const [a, b] = [await enrol(scene.hub, "a", { address: null }), await enrol(scene.hub, "b", { address: null })];
    const { cursor } = (await b.call("POST", "/deployments/poll", {})).body;
    const asking = b.call("POST", "/deployments/poll", { cursor, wait_s: 5 });
    const saving = scene.save({ shop: ["b"] }, nat);
    const state = scene.stateOf("b", "shop");
    const answers = (await asking).body.questions.map(({ nonce }) => ({ nonce, state }));
    await a.call("POST", "/deployments/poll", { answers });
    await b.call("POST", "/deployments/poll", { answers: [{ nonce: "an-earlier-one", state }] });
    await b.checkIn([{ name: "shop", applied_sha: null, containers: [] }]);
    expect((await saving).body.detail).toContain("Node b could not be asked about shop over its long poll");
  });
});
