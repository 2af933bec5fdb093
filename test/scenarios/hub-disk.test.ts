import { expect } from "vitest";
import { scenario, server } from "../sim/scenario/index.ts";

scenario("a node hears of a down although the hub can record nothing, and reports it later", async ({ hub, node }) => {
  await hub.publish({ services: { web: server() } });
  await node.tick();
  await hub.order("down");
  hub.hubs.database.full = true;

  await node.tick();
  expect(node.running()).toEqual({});
  expect((await hub.call("GET", "/v1/fleet")).warnings).toEqual([expect.stringContaining("its disk is full")]);

  hub.hubs.database.full = false;
  await node.tick();
  expect(await hub.view()).toMatchObject({ state: "down" });
  expect((await hub.call("GET", "/v1/fleet")).warnings).toEqual([]);
});
