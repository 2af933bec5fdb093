import { expect } from "vitest";
import { healthcheck, scenario, script, server } from "../sim/scenario/index.ts";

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

scenario("`pause` does not wait for a deploy that is queued, and holds it back", async ({ hub, node, until, wait }) => {
  const slow = (name: string) => ({
    services: { migrate: script("sleep 120; exit 0", { environment: { VERSION: name } }) },
    manifest: { stack: "slow", jobs: ["migrate"] },
  });
  node.configure({ max_parallel_stacks: 1 });
  await hub.publish(version("1"));
  node.startDaemon();
  await until(async () => (await hub.view()).state === "healthy");
  await hub.publish(slow("1"));
  await until(() => node.running("slow").migrate);
  await hub.publish(version("2"));
  await until(async () => (await hub.view()).attempt.step === "queued");

  await node.pause();
  expect(node.running("slow")).toEqual({ migrate: "1" });

  await wait("3m");
  expect([node.running(), await hub.view()]).toMatchObject([{ web: "1" }, { state: "paused" }]);
  expect((await hub.view()).attempt.step).toBeNull();
  // It has given its place in the queue back.
  await hub.publish(slow("2"));
  await until(() => node.running("slow").migrate === "2");
  await node.resume();
  await until(() => node.running().web === "2");
});

/** `web` stays down for as long as `db` takes to be healthy. */
const slowToStart = {
  services: {
    db: server("1", { healthcheck: healthcheck(true, { interval: "20s" }), volumes: ["/rows"] }),
    web: server("1", { depends_on: { db: { condition: "service_healthy" } } }),
  },
};

scenario("a restart, a pause or a resume is no failure, and no news of ill health", async (story) => {
  const { hub, node, until, wait } = story;
  const state = async () => (await hub.view()).state;
  node.configure({ interval_s: 5 });
  node.startDaemon();
  await hub.publish(slowToStart);
  await until(async () => (await state()) === "healthy");

  const restarted = node.restart();
  await wait("15s");
  expect(await hub.view()).toMatchObject({ state: "waiting", detail: "It is being started again, on request." });
  await restarted;
  await node.pause({ stop: true });
  await wait("15s");
  await node.resume();

  await until(async () => (await state()) === "healthy");
  expect((await hub.events()).map(({ kind }) => kind).filter((kind) => /failed|heal|stopped/.test(kind))).toEqual([]);
});

scenario("a restart that was killed hides no illness", async ({ hub, node, when }) => {
  await hub.publish({ ...slowToStart, manifest: { no_heal: ["web"] } });
  await node.tick();
  when(/engine: die shop-web-1/, () => node.kill());
  await node.restart();

  await node.tick();
  await node.tick();

  expect(await hub.view()).toMatchObject({ state: "failed", code: "UNHEALTHY" });
});
