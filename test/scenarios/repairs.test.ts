import { expect } from "vitest";
import { failuresOf, isTrouble } from "../../src/protocol/standing.ts";
import { healthcheck, scenario, server } from "../sim/scenario/index.ts";

const shop = { services: { web: server(), cache: server() } };

for (const [harm, what] of [
  ["stop", "was stopped"],
  ["crash", "crashed"],
  ["destroy", "was removed"],
] as const) {
  scenario(
    `a container that ${what} is started again with no hub or registry, and no other is touched`,
    async ({ hub, node, network }) => {
      await hub.publish(shop);
      await node.tick();
      network.cuts.add("a>hub1");
      node.reachesRegistry = false;

      node[harm]("web");

      expect(await node.tick()).toMatchObject({ result: "applied", work: { kind: "heal" } });
      expect([node.running(), node.count("cache")]).toEqual([{ web: "1", cache: "1" }, 1]);
    },
  );
}

for (const [event, what] of [
  ["reboot", "a reboot"],
  ["restartEngine", "a restart of the engine"],
] as const) {
  scenario(`servers with no restart policy come back after ${what}`, async ({ hub, node }) => {
    await hub.publish(shop);
    await node.tick();

    node[event]();
    expect(node.running()).toEqual({});
    await node.tick();

    expect(node.running()).toEqual({ web: "1", cache: "1" });
  });
}

scenario("an unhealthy container is restarted, unless it has writable data", async ({ hub, node }) => {
  const checked = { healthcheck: healthcheck(true) };
  await hub.publish({
    services: { web: server("1", checked), db: server("1", { ...checked, volumes: ["./db:/db"] }) },
  });
  await node.tick();

  for (const service of ["web", "db"]) node.container(service).health = "unhealthy";

  expect(await node.tick()).toMatchObject({ exitCode: 1, detail: expect.stringContaining("writable data") });
  expect([node.count("web"), node.count("db")]).toEqual([2, 1]);
});

scenario("a service under `no_heal` is only reported", async ({ hub, node }) => {
  await hub.publish({ ...shop, manifest: { no_heal: ["web"] } });
  await node.tick();

  node.crash("web");

  expect(await node.tick()).toMatchObject({ exitCode: 1, detail: expect.stringContaining("no_heal") });
  expect([node.running(), (await hub.view()).state]).toEqual([{ cache: "1" }, "failed"]);
});

scenario("repairs stop at the cap, and go on an hour later", async ({ hub, node, wait }) => {
  node.configure({ heal_attempts: 2 });
  await hub.publish(shop);
  await node.tick();
  for (let repairs = 0; repairs < 2; repairs++) {
    node.crash("web");
    await wait("5m");
    await node.tick();
  }

  node.crash("web");
  await wait("5m");
  expect((await node.tick()).detail).toContain("cap of 2 repairs");
  expect(node.running()).toEqual({ cache: "1" });

  await wait("1h");
  await node.tick();
  expect(node.running()).toEqual({ web: "1", cache: "1" });
});

scenario("a removed container gets its anonymous volume back", async ({ hub, node }) => {
  await hub.publish({ services: { db: server("1", { volumes: ["/rows"] }) } });
  await node.tick();
  const { mounts } = node.container("db");

  node.destroy("db");
  await node.tick();

  expect(node.container("db").mounts).toEqual(mounts);
});

scenario(
  "the daemon repairs on the engine's event, without waiting for its interval",
  async ({ hub, node, until, wait }) => {
    node.configure({ interval_s: 3600 });
    node.startDaemon();
    await hub.publish(shop);
    await until(async () => (await hub.view()).state === "healthy");

    node.crash("web");
    await wait("10s");

    expect(node.running()).toEqual({ web: "1", cache: "1" });
  },
);

scenario("an illness stays trouble through its repairs, and never has the log of a good deploy", async (story) => {
  const { hub, node, until } = story;
  node.startDaemon();
  await hub.publish({ services: { web: server("1", { healthcheck: healthcheck(true, { interval: "20s" }) }) } });
  await until(async () => (await hub.view()).state === "healthy");

  node.container("web").health = "unhealthy";
  await until(async () => (await hub.view()).running.health === "starting");

  const { now, stacks, reports } = await hub.call("GET", "/v1/nodes/a");
  expect(stacks).toMatchObject([{ state: "waiting", code: "UNHEALTHY" }]);
  expect([isTrouble(now, stacks[0]), failuresOf(stacks[0], reports).illness]).toEqual([true, undefined]);
  await until(async () => (await hub.view()).state === "healthy");
});
