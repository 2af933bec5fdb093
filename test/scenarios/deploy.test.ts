import { expect } from "vitest";
import { healthcheck, scenario, script, server } from "../sim/scenario/index.ts";

scenario("a published stack runs after one tick, and the hub knows it", async ({ hub, node }) => {
  const { sha } = await hub.publish({ services: { web: server("1") } });

  expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 0, runningSha: sha });
  expect(node.running()).toEqual({ web: "1" });
  expect(await hub.view()).toMatchObject({ state: "healthy", running_sha: sha });
});

scenario("a release that never gets healthy is undone", async ({ hub, node }) => {
  const good = await hub.publish({ services: { web: server("1") } });
  await node.tick();

  await hub.publish({ services: { web: server("2", { healthcheck: healthcheck(false) }) } });

  expect(await node.tick()).toMatchObject({ result: "failed", runningSha: good.sha });
  expect(node.running()).toEqual({ web: "1" });
});

scenario("a deploy that is killed halfway is finished by the next tick", async ({ hub, node, when }) => {
  await hub.publish({ services: { web: server("1") } });
  await node.tick();
  await hub.publish({ services: { web: server("2") } });

  when(/engine: destroy shop-web-1/, () => node.reboot());
  expect(await node.tick()).toEqual({ result: "killed" });

  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.running()).toEqual({ web: "2" });
});

scenario("the daemon starts a container again that crashed", async ({ hub, node, until, wait }) => {
  node.startDaemon();
  await hub.publish({ services: { web: server("1") } });
  await until(async () => (await node.status())?.state === "healthy");

  node.crash("web");
  await wait("10s");

  expect(node.running()).toEqual({ web: "1" });
});

scenario(
  "`apply` runs a job once, with no hub",
  async ({ node, wait }) => {
    const project = { services: { web: server("1"), migrate: script("exit 0") }, manifest: { jobs: ["migrate"] } };
    expect(await node.apply(project)).toMatchObject({ result: "applied" });

    node.restartEngine();
    await wait("1h");
    await node.tick();

    expect(node.running()).toEqual({ web: "1" });
    expect(node.count("migrate")).toBe(1);
  },
  { enrolled: false },
);
