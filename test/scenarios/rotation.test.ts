import { expect } from "vitest";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const shop = (manifest = {}) => ({
  services: { web: server("${KEY}"), cache: server() },
  manifest: { secrets: { KEY: { path: "key" } }, ...manifest },
});

async function deployThenRotate({ hub, node }: Story, manifest = {}) {
  await hub.setSecret("key", "first-value");
  await hub.publish(shop(manifest));
  await node.tick();
  await hub.setSecret("key", "second-value");
}

scenario("a rotated secret reaches the service that uses it at the next check", async (story) => {
  const { node, wait } = story;
  await deployThenRotate(story);

  await node.tick();
  expect(node.running().web).toBe("first-value");

  await wait("5m");
  await node.tick();
  expect([node.running().web, node.count("cache")]).toEqual(["second-value", 1]);
});

scenario("a value that breaks the stack is undone and not tried again, and the next one is", async (story) => {
  const { hub, node, wait, when } = story;
  await deployThenRotate(story);
  when(/engine: start \S+ second-value/, () => node.crash("web"));

  await wait("5m");
  expect(await node.tick()).toMatchObject({ code: "UNHEALTHY" });
  await wait("5m");
  await node.tick();
  expect([node.running().web, node.count("web")]).toEqual(["first-value", 3]);

  await hub.setSecret("key", "third-value");
  await wait("5m");
  await node.tick();
  expect(node.running().web).toBe("third-value");
});

scenario("a rotation that is killed before it has changed anything is made at the next check", async (story) => {
  const { node, wait, when } = story;
  await deployThenRotate(story);
  when(/Rolling out the rotated/, () => story.world.scheduler.after(50, () => node.kill()));

  await wait("5m");
  expect([await node.tick(), node.running().web]).toEqual([{ result: "killed" }, "first-value"]);
  await wait("5m");
  await node.tick();

  expect(node.running().web).toBe("second-value");
});

scenario(
  "in production a rotated secret is pending until a refresh",
  async (story) => {
    const { hub, node, wait } = story;
    await deployThenRotate(story);

    await wait("5m");
    await node.tick();
    await node.tick();
    expect([node.running().web, (await hub.view()).secrets_pending]).toEqual(["first-value", ["KEY"]]);

    await hub.order("refresh");
    await node.tick();
    await node.tick();
    expect([node.running().web, (await hub.view()).secrets_pending]).toEqual(["second-value", []]);
  },
  { production: true },
);

scenario(
  "`on_secret_change: auto` rolls it out in production too",
  async (story) => {
    await deployThenRotate(story, { on_secret_change: "auto" });

    await story.wait("5m");
    await story.node.tick();

    expect(story.node.running().web).toBe("second-value");
  },
  { production: true },
);

scenario("a frozen stack keeps its values until it is unfrozen", async (story) => {
  const { hub, node, wait } = story;
  await deployThenRotate(story);
  await hub.order("freeze");

  await wait("5m");
  await node.tick();
  expect(node.running().web).toBe("first-value");

  await hub.order("unfreeze");
  await wait("5m");
  await node.tick();
  expect(node.running().web).toBe("second-value");
});

scenario("a secret that was deleted leaves the stack running and healthy", async (story) => {
  const { hub, node, wait } = story;
  await deployThenRotate(story);
  await hub.call("DELETE", "secrets?path=key");

  await wait("5m");

  expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 0 });
  expect(node.running().web).toBe("first-value");
});
