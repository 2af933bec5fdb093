import { expect } from "vitest";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const version = (name: string) => ({ services: { web: server(name, { image: `registry.test/app:${name}` }) } });

async function runningOneWithTwoOrdered({ hub, node }: Story) {
  await hub.publish(version("1"));
  await node.tick();
  await hub.publish(version("2"));
}

scenario("with the registry away a deploy waits, and is no failure", async (story) => {
  const { hub, node, wait } = story;
  await runningOneWithTwoOrdered(story);

  node.reachesRegistry = false;
  expect(await node.tick()).toMatchObject({ result: "waiting", code: "PULL_FAILED", exitCode: 75 });
  expect(node.running()).toEqual({ web: "1" });
  expect((await hub.view()).state).not.toBe("failed");

  node.reachesRegistry = true;
  await wait("5m");
  await node.tick();
  expect(node.running()).toEqual({ web: "2" });
});

scenario("on a full disk what runs keeps running, and the deploy follows when there is room", async (story) => {
  const { node } = story;
  await runningOneWithTwoOrdered(story);

  node.files.full = true;
  expect(await node.tick()).toMatchObject({ code: "DISK_FULL" });
  expect([node.running(), node.count("web")]).toEqual([{ web: "1" }, 1]);

  node.files.full = false;
  await node.tick();
  expect(node.running()).toEqual({ web: "2" });
});

scenario("a result that the hub missed reaches it later", async (story) => {
  const { hub, node, network, when } = story;
  await runningOneWithTwoOrdered(story);

  when(/engine: start \S+ 2/, () => network.cuts.add("a>hub1"));
  expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 75 });
  const applied = async () => (await hub.events()).filter(({ kind }) => kind === "stack.applied");
  expect(await applied()).toHaveLength(1);

  network.cuts.clear();
  await node.tick();
  expect(await applied()).toHaveLength(2);
});

scenario("a deploy waits for its external volume", async ({ hub, node }) => {
  await hub.publish({
    services: { web: server("1", { volumes: ["shared:/shared"] }) },
    top: { volumes: { shared: { name: "shared", external: true } } },
  });
  expect(await node.tick()).toMatchObject({ result: "waiting", code: "EXTERNAL_MISSING" });

  node.dockerd.makeVolume("shared");
  await node.tick();

  expect(node.running()).toEqual({ web: "1" });
});
