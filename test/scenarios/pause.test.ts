import { expect } from "vitest";
import { scenario, server } from "../sim/scenario/index.ts";

const version = (name: string) => ({ services: { web: server(name, { volumes: ["/rows"] }) } });

scenario("a paused stack is neither repaired nor deployed until it is resumed", async ({ hub, node }) => {
  await hub.publish(version("1"));
  await node.tick();
  await node.pause();

  node.crash("web");
  await hub.publish(version("2"));
  expect(await node.tick()).toMatchObject({ result: "paused", exitCode: 0 });
  await node.tick();
  expect([node.running(), (await hub.view()).state]).toEqual([{}, "paused"]);
  await expect(node.apply(version("3"))).rejects.toMatchObject({ code: "STACK_PAUSED" });

  await node.resume();
  expect(node.running()).toEqual({ web: "1" });
  await node.tick();
  expect(node.running()).toEqual({ web: "2" });
});

scenario("a pause outlasts a reboot, and holds back the hub's `down`", async ({ hub, node }) => {
  await hub.publish(version("1"));
  await node.tick();
  const ids = node.ids();
  await node.pause();

  await hub.order("down");
  node.reboot();

  expect(await node.tick()).toMatchObject({ result: "paused" });
  expect(node.ids()).toEqual(ids);
});

scenario(
  "`pause --stop` removes the containers, and `resume` brings them back on their data",
  async ({ node }) => {
    await node.apply(version("1"));
    const { mounts } = node.container("web");

    await node.pause({ stop: true });
    await node.tick();
    expect(node.ids()).toEqual({});

    expect(await node.resume()).toMatchObject({ result: "applied" });
    expect(node.container("web")).toMatchObject({ state: "running", mounts });
  },
  { enrolled: false },
);

scenario(
  "`resume` starts what repairs leave alone",
  async ({ node }) => {
    await node.apply({ ...version("1"), manifest: { no_heal: ["web"] } });
    node.crash("web");

    await node.resume();

    expect(node.running()).toEqual({ web: "1" });
  },
  { enrolled: false },
);
