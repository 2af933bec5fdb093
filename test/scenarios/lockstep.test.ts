import { expect } from "vitest";
import { healthcheck, scenario, server } from "../sim/scenario/index.ts";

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
