import { expect } from "vitest";
import { type Story, scenario, script, server } from "../sim/scenario/index.ts";

const version = (name: string) => ({ services: { web: server(name, { image: `registry.test/app:${name}` }) } });

scenario("while the hub is away a stored spec starts nothing, and what runs is repaired", async (story) => {
  const { hub, node, network, wait } = story;
  await hub.publish(version("1"));
  await node.tick();
  const { sha } = await hub.publish(version("2"));
  node.reachesRegistry = false;
  await node.tick();

  node.reachesRegistry = true;
  network.cuts.add("a>hub1");
  node.crash("web");
  await wait("10m");
  await node.tick();
  expect(node.running()).toEqual({ web: "1" });
  expect(await node.status()).toMatchObject({ attempt: { sha, state: "waiting" } });
  expect(node.files.json("/var/lib/tugd/state.json").specs).toMatchObject([{ revision: { sha } }]);

  network.cuts.clear();
  await node.tick();
  expect(node.running()).toEqual({ web: "2" });
});

scenario("a `down` is carried out once, even if the hub never heard that it was", async (story) => {
  const { hub, node, network, when } = story;
  await hub.publish(version("1"));
  await node.tick();
  await hub.order("down");
  when(/Taking the containers down/, () => network.cuts.add("a>hub1"));
  await node.tick();

  await node.apply(version("mine"));
  network.cuts.clear();
  await node.tick();
  await node.tick();

  expect([node.running(), node.count("web")]).toEqual([{ web: "mine" }, 2]);
});

scenario("a deploy that queues behind another is repaired meanwhile", async ({ hub, node, until }) => {
  node.configure({ max_parallel_stacks: 1 });
  await hub.publish(version("1"));
  node.startDaemon();
  await until(async () => (await hub.view()).state === "healthy");
  await hub.publish({
    services: { migrate: script("sleep 120; exit 0") },
    manifest: { stack: "slow", jobs: ["migrate"] },
  });
  await until(() => "migrate" in node.running("slow"));

  await hub.publish(version("2"));
  await until(async () => (await hub.view()).attempt.state === "working");
  node.crash("web");
  await until(() => node.running().web === "1", "30s");

  await until(() => node.running().web === "2");
  expect(node.running("slow")).toEqual({});
});

const manifest = { secrets: { KEY: { path: "key" } } };

async function rotatedAfterFailedPublish({ hub, node, wait }: Story) {
  await hub.setSecret("key", "first-value");
  await hub.publish({ services: { web: server("${KEY}") }, manifest });
  await node.tick();
  const { sha } = await hub.publish({ services: { web: server("${KEY}"), broken: script("exit 1") }, manifest });
  await node.tick();
  await hub.setSecret("key", "second-value");
  await wait("5m");
  await node.tick();
  return sha;
}

scenario("a rotation after a failed publish fetches the running bundle again if its copy is lost", async (story) => {
  const { hub, node, wait } = story;
  await rotatedAfterFailedPublish(story);
  node.files.remove("/var/lib/tugd/stacks/shop/bundles");

  await hub.setSecret("key", "third-value");
  await wait("5m");
  await node.tick();

  expect(node.running()).toEqual({ web: "third-value" });
});

scenario("the release that a crash loop brought back gets its secrets, also after a refresh", async (story) => {
  const { hub, node, wait } = story;
  await hub.setSecret("key", "first-value");
  await hub.publish({ services: { web: server("${KEY}") }, manifest });
  await node.tick();
  await hub.publish({ services: { web: server("2") } });
  await node.tick();
  await hub.order("refresh");
  await node.tick();
  for (let crashes = 0; crashes < 3; crashes++) {
    node.crash("web");
    await wait("20s");
    await node.tick();
  }

  await hub.setSecret("key", "second-value");
  await wait("15m");
  await node.tick();

  expect(node.running()).toEqual({ web: "second-value" });
});

scenario(
  "the release that a crash loop brought back gets its secrets, however many publishes failed",
  async (story) => {
    const { hub, node, wait } = story;
    await hub.setSecret("key", "first-value");
    await hub.publish({ services: { web: server("${KEY}") }, manifest });
    await node.tick();
    await hub.publish(version("2"));
    await node.tick();
    node.reachesRegistry = false;
    for (const name of ["3", "4", "5"]) await hub.publish(version(name)).then(() => node.tick());
    for (let crashes = 0; crashes < 3; crashes++) {
      node.crash("web");
      await wait("20s");
      await node.tick();
    }

    await hub.setSecret("key", "second-value");
    await wait("15m");
    await node.tick();

    expect(node.running()).toEqual({ web: "second-value" });
  },
);

scenario("a release of which the hub heard only after two more publishes gets its secrets", async (story) => {
  const { hub, node, network, wait, when } = story;
  await hub.setSecret("key", "first-value");
  await hub.publish({ services: { web: server("${KEY}") }, manifest });
  when(/a shop: Starting/, () => network.cuts.add("a>hub1"));
  await node.tick();
  for (const code of [1, 2]) await hub.publish({ services: { web: script(`exit ${code}`) } });
  network.cuts.clear();
  await node.tick();

  await hub.setSecret("key", "second-value");
  await wait("5m");
  await node.tick();

  expect(node.running()).toEqual({ web: "second-value" });
});

scenario("a node that is enrolled again gets the secrets of the release that it has kept running", async (story) => {
  const { hub, node, wait } = story;
  await hub.setSecret("key", "first-value");
  await hub.publish({ services: { web: server("${KEY}") }, manifest });
  await node.tick();
  await hub.call("POST", "/v1/nodes/a/revoke", {});
  await hub.publish({ services: { web: script("exit 1") } });
  await node.enrol((await hub.call("POST", "nodes", { node_id: "a" })).join);
  await node.tick();

  await hub.setSecret("key", "second-value");
  await wait("5m");
  await node.tick();

  expect(node.running()).toEqual({ web: "second-value" });
});

scenario("a rotation that cannot be made after a failed publish says so in the log", async (story) => {
  const { hub, node, network, wait, when, trace } = story;
  await rotatedAfterFailedPublish(story);
  node.files.remove("/var/lib/tugd/stacks/shop/bundles");
  await hub.setSecret("key", "third-value");
  when(/Rolling out the rotated/, () => network.cuts.add("a>hub1"));

  await wait("5m");
  await node.tick();

  expect(trace()).toContain("The rotated KEY could not be rolled out: HUB_UNAVAILABLE");
});

scenario("after a failed publish the running release gets rotated secrets, and the failure stands", async (story) => {
  const { hub, node, wait } = story;
  const sha = await rotatedAfterFailedPublish(story);
  expect(node.running()).toEqual({ web: "second-value" });

  await wait("5m");
  expect(await node.tick()).toMatchObject({ result: "failed", sha });
  expect(await hub.view()).toMatchObject({ running: { health: "healthy" }, attempt: { sha, state: "failed" } });
  expect(node.count("broken")).toBe(1);
});

scenario(
  "in production they are pending, and a refresh brings them once",
  async (story) => {
    const { hub, node, wait } = story;
    await rotatedAfterFailedPublish(story);
    expect([node.running().web, (await hub.view()).secrets_pending]).toEqual(["first-value", ["KEY"]]);

    await hub.order("refresh");
    await node.tick();
    expect([node.running().web, (await hub.view()).secrets_pending]).toEqual(["second-value", []]);

    await hub.setSecret("key", "third-value");
    await wait("5m");
    await node.tick();
    expect([node.running().web, (await hub.view()).secrets_pending]).toEqual(["second-value", ["KEY"]]);
  },
  { production: true },
);
