import { expect } from "vitest";
import { scenario, script, server } from "../sim/scenario/index.ts";

scenario("a published stack runs after one tick, and the hub knows it", async ({ hub, node }) => {
  const { sha } = await hub.publish({ services: { web: server("1") } });

  expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 0, runningSha: sha });
  expect(node.running()).toEqual({ web: "1" });
  expect(await hub.view()).toMatchObject({ state: "healthy", running_sha: sha });
});

scenario("only the service that changed is recreated, and one that was dropped goes", async ({ hub, node }) => {
  await hub.publish({ services: { web: server("1"), cache: server("1"), old: server("1") } });
  await node.tick();
  const { cache } = node.ids();

  await hub.publish({ services: { web: server("2"), cache: server("1") } });
  await node.tick();

  expect(node.running()).toEqual({ web: "2", cache: "1" });
  expect(node.ids()).toEqual({ cache, web: expect.any(String) });
});

scenario("a publish that changes nothing, and a tick with nothing to do, touch no container", async ({ hub, node }) => {
  await hub.publish({ services: { web: server() } });
  await node.tick();
  await hub.publish({ services: { web: server() } });
  await node.tick();

  expect((await node.tick()).work).toBeUndefined();
  expect(node.count("web")).toBe(1);
  expect(await hub.view()).toMatchObject({ state: "healthy", generation: 2 });
});

scenario("a changed file recreates the service that mounts it, and no other", async ({ hub, node }) => {
  const services = {
    web: server("1", { volumes: ["./web:/conf:ro"] }),
    api: server("1", { volumes: ["./api:/conf:ro"] }),
  };
  await hub.publish({ services, files: { "web/site": "old", "api/site": "same" } });
  await node.tick();

  await hub.publish({ services, files: { "web/site": "new", "api/site": "same" } });
  await node.tick();

  expect(node.files.text(`${node.container("web").mounts[0].source}/site`)).toBe("new");
  expect([node.count("web"), node.count("api")]).toEqual([2, 1]);
});

scenario("a node that missed a publish goes straight to the newest", async ({ hub, node }) => {
  await hub.publish({ services: { web: server("1") } });
  await hub.publish({ services: { web: server("2") } });
  await node.tick();

  expect([node.running(), node.count("web")]).toEqual([{ web: "2" }, 1]);
});

scenario("a publish reaches only the nodes that it names", async ({ hub, node, addNode }) => {
  const canary = await addNode("canary");
  await hub.publish({ services: { web: server("1") } });
  await hub.publish({ services: { web: server("2") } }, { nodes: ["canary"] });
  await Promise.all([node.tick(), canary.tick()]);

  expect([node.running(), canary.running()]).toEqual([{ web: "1" }, { web: "2" }]);
});

scenario("one stack's failure does not keep another from its deploy", async ({ hub, node }) => {
  await hub.publish({ services: { web: script("exit 1") }, manifest: { stack: "blog" } });
  await hub.publish({ services: { web: server("1") } });

  expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 1 });
  expect(await hub.view("a", "blog")).toMatchObject({ state: "failed", code: "UNHEALTHY" });
});

scenario("a node's own var wins over the environment's, and that over the default", async ({ hub, node }) => {
  await hub.publish({
    services: { web: server("${SITE}") },
    manifest: { vars: ["SITE"] },
    files: { ".env.template": "SITE=default\n" },
  });
  await node.tick();
  expect(node.running()).toEqual({ web: "default" });

  await hub.setVars({ SITE: "of-node" }, { node_id: "a" });
  await hub.setVars({ SITE: "of-env" });
  await node.tick();
  expect(node.running()).toEqual({ web: "of-node" });

  await hub.setVars({ SITE: null }, { node_id: "a" });
  await node.tick();
  expect(node.running()).toEqual({ web: "of-env" });
});

scenario("the hub overrules a local `apply`, which warns of that", async ({ hub, node, trace }) => {
  await hub.publish({ services: { web: server("hub") } });
  await node.tick();

  await node.apply({ services: { web: server("local") } });
  expect([node.running(), trace()]).toEqual([{ web: "local" }, expect.stringContaining("will overrule")]);

  await node.tick();
  expect(node.running()).toEqual({ web: "hub" });
});

scenario("the daemon deploys a publish without waiting for its interval", async ({ hub, node, until, wait }) => {
  node.configure({ interval_s: 3600 });
  node.startDaemon();
  await wait("10s");

  await hub.publish({ services: { web: server("1") } });

  await until(async () => (await hub.view()).state === "healthy", "30s");
  expect(node.running()).toEqual({ web: "1" });
});
