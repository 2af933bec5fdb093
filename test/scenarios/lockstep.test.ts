import { expect } from "vitest";
import { healthcheck, scenario, script, server } from "../sim/scenario/index.ts";

const migrating = server("2", {
  environment: { READY_AFTER: "660s" },
  healthcheck: healthcheck(true, { interval: "30s", start_period: "15m" }),
});

/** Gives a function that tells how the rollout stands. */
async function rollOut({ hub, node, until }, lockstep: object) {
  await hub.publish({ services: { app: server("1") } });
  node.startDaemon();
  await until(async () => (await hub.view()).state === "healthy");
  const { rollout_id } = await hub.publish({ services: { app: migrating } }, { lockstep });
  await until(() => node.running().app === "2");
  return () => hub.call("GET", `/v1/rollouts/${rollout_id}`);
}

scenario(
  "a lockstep allows for a long start period",
  async (story) => {
    const rollout = await rollOut(story, {});
    await story.wait("13m");
    expect([(await rollout()).state, story.node.running()]).toEqual(["completed", { app: "2" }]);
  },
  { tags: ["slow"] },
);

scenario(
  "a lockstep still ends when a member dies in its start",
  async (story) => {
    const rollout = await rollOut(story, {});
    await story.node.kill();
    await story.wait("30m");
    expect(await rollout()).toMatchObject({
      state: "halted",
      detail: expect.stringContaining("deadline for switching"),
    });
  },
  { tags: ["slow"] },
);

scenario("a switch deadline that was typed is the limit", async (story) => {
  const rollout = await rollOut(story, { switch_deadline_s: 60 });
  await story.wait("90s");
  expect((await rollout()).detail).toContain("deadline for switching");
});

scenario("a stack that was down is down again when its lockstep is aborted before the switch", async (story) => {
  const { hub, node, wait } = story;
  await hub.publish({ services: { app: server("1") } });
  await node.tick();
  await hub.order("down");
  await node.tick();
  node.reachesRegistry = false;
  const app = server("2", { image: "registry.test/app:2" });
  const { rollout_id } = await hub.publish({ services: { app } }, { lockstep: {} });
  await wait("10s");
  await node.tick();
  expect((await hub.view()).attempt).toMatchObject({ state: "waiting" });

  await hub.call("POST", `/v1/rollouts/${rollout_id}/abort`, {});
  await node.tick();

  expect((await hub.view()).state).toBe("down");
});

/** Publishes a release with a job to `a` and `b`, and leaves it cleared, with neither of them switched. */
async function clearForTwo({ hub, node, addNode, wait }, manifest: object, meanwhile = async () => {}) {
  const nodes = [node, await addNode("b")];
  await hub.publish({ services: { app: server("1") } });
  for (const one of nodes) await one.tick();
  const app = server("2", { restart: "always", privileged: "allow_privileged" in manifest });
  const { rollout_id } = await hub.publish(
    { services: { app, migrate: script("exit 0") }, manifest: { jobs: ["migrate"], ...manifest } },
    { lockstep: { switch_deadline_s: 120 } },
  );
  const path = `/v1/rollouts/${rollout_id}`;
  await hub.call("POST", `${path}/pause`, {});
  await meanwhile();
  for (const one of [...nodes, ...nodes, ...nodes]) await one.tick();
  await hub.call("POST", `${path}/resume`, {});
  await wait("5s");
  return { b: nodes[1], rollout: () => hub.call("GET", path) };
}

scenario("all go back at the switch deadline, also after a failure that was mended before clearance", async (story) => {
  const { node, wait } = story;
  const { b, rollout } = await clearForTwo(story, { allow_privileged: true }, async () => {
    node.configure({ privileged_stacks: ["another"] });
    expect(await node.tick()).toMatchObject({ result: "failed", code: "PRIVILEGED_REFUSED" });
    node.configure({ privileged_stacks: ["shop"] });
    await wait("5m");
  });
  await node.tick();
  expect(node.running()).toEqual({ app: "2" });

  await wait("3m");
  for (const one of [node, b]) await one.tick();

  expect((await rollout()).detail).toContain("deadline for switching");
  expect([node.running(), b.running(), b.count("migrate")]).toEqual([{ app: "1" }, { app: "1" }, 0]);
});

scenario("a member that has not switched keeps the old release when a crash loop leaves the others", async (story) => {
  const { hub, node, wait } = story;
  const { b, rollout } = await clearForTwo(story, {});
  await node.tick();
  for (let crashes = 0; crashes < 3; crashes++) {
    node.crash("app");
    await wait("15s");
  }
  await node.tick();
  await wait("5s");
  for (const one of [node, b]) await one.tick();

  expect(await rollout()).toMatchObject({ state: "halted", detail: expect.stringContaining("left as they are") });
  expect([node.running(), b.running(), b.count("migrate")]).toEqual([{ app: "2" }, { app: "1" }, 0]);

  await hub.order("rollback");
  for (const one of [node, b]) await one.tick();
  expect([node.running(), b.running(), b.count("app")]).toEqual([{ app: "1" }, { app: "1" }, 1]);
});
