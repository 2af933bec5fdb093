import { expect, test } from "vitest";
import { cloneNode } from "./crowd.ts";
import { addNode, bundleOf, deployInTurn, publish } from "./fleet.ts";
import { onBothDatabases } from "./harness.ts";
import { fleetOn } from "./rollouts/support.ts";

const namesIn = async (hub, query: string) =>
  (await hub.ok("GET", `/v1/fleet/grid?${query}`)).rows.map(({ node_id }) => node_id);

onBothDatabases("the grid", (open, _, ruleTest) => {
  test("agrees with the fleet and the list of stacks on failed, silent, revoked and new nodes", async () => {
    const hub = await open();
    const nodes = [];
    for (const name of ["failing", "revoked", "silent", "well"]) nodes.push(await addNode(hub, name));
    await deployInTurn(hub, nodes, "1");
    await hub.ok("POST", "/v1/envs/default/nodes", { node_id: "new" });
    await publish(hub, await bundleOf("2"));
    for (const node of nodes.slice(1)) await node.tick();
    await hub.ok("POST", "/v1/nodes/revoked/revoke");
    hub.advance(600_000);
    await nodes[0].fail();
    await nodes[3].checkin();

    const grid = await hub.ok("GET", "/v1/fleet/grid");
    const states = [
      ["failing", "failed"],
      ["revoked", "unknown"],
      ["silent", "unknown"],
      ["new", "pending"],
      ["well", "healthy"],
    ];
    expect(grid.rows.map(({ node_id, cells }) => [node_id, cells[0].state])).toEqual(states);
    expect((await hub.ok("GET", "/v1/fleet")).stacks.map(({ node_id, state }) => [node_id, state])).toEqual(states);
    expect(grid.summaries).toEqual((await hub.ok("GET", "/v1/stacks")).stacks);
    expect(grid.summaries).toMatchObject([
      { state: "failed", trouble: true, states: { failed: 1, unmanaged: 1, offline: 1, pending: 1, healthy: 1 } },
    ]);
    expect(await namesIn(hub, "state=trouble")).toEqual(["failing", "revoked", "silent"]);
  });

  ruleTest("finds a label whole, a name in part, and a whole name first", async () => {
    const hub = await open();
    for (const [node_id, rack] of [
      ["old-web-1", "r10"],
      ["web-1", "r1"],
      ["db", "R1 west"],
    ]) {
      await hub.ok("POST", "/v1/envs/default/nodes", { node_id, labels: { rack } });
    }
    const found = (q: string) => namesIn(hub, `q=${encodeURIComponent(q)}`);
    expect(await found("rack=r1")).toEqual(["db", "web-1"]);
    expect(await found("rack=r1 west")).toEqual(["db"]);
    expect(await found("ack=r1")).toEqual([]);
    expect([await found("rack=r1*"), await found("rack=")]).toMatchObject([{ length: 3 }, { length: 3 }]);
    expect(await found("web-1")).toEqual(["web-1", "old-web-1"]);
  });

  ruleTest("is one small page of 10,000 nodes, and finds any of them", { tags: ["slow"] }, async () => {
    const hub = await open();
    await deployInTurn(hub, [await addNode(hub, "a")], "1");
    await cloneNode(hub, "a", 9999);
    const { body, bytes } = await hub.call("GET", "/v1/fleet/grid");
    expect([body.matching, body.pages, body.rows.length]).toEqual([10_000, 100, 100]);
    expect(bytes.length).toBeLessThan(50_000);
    expect(await namesIn(hub, "q=node-09996")).toEqual(["node-09996"]);
  });

  ruleTest("has older rollouts on later pages", async () => {
    const fleet = await fleetOn(await open(), ["a"]);
    const first = await fleet.start({ lockstep: {} });
    await fleet.control("abort");
    await fleet.status();
    await fleet.start({ waves: { sizes: "100%" } });
    expect((await fleet.hub.ok("GET", "/v1/rollouts?offset=1")).rollouts).toMatchObject([{ id: first }]);
  });
});
