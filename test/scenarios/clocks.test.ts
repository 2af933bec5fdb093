import { expect } from "vitest";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const shop = { services: { web: server("1", { restart: "unless-stopped" }) } };

/** The engine and the container start while the node's clock is hours ahead. */
async function deployThenSetBack({ hub, node, wait }: Story) {
  await hub.publish(shop);
  await node.tick();
  node.skewMs = 5 * 3_600_000;
  node.restartEngine();
  await wait("10s");
  node.skewMs = 0;
}

scenario("a stack that started before the clock was set back is healthy", async (story) => {
  await deployThenSetBack(story);

  await story.node.tick();

  expect(await story.hub.view()).toMatchObject({ state: "healthy", running: { health: "healthy" } });
});

scenario("a crash loop is noticed on an engine that started before the clock was set back", async (story) => {
  const { hub, node, wait } = story;
  await deployThenSetBack(story);

  for (let crashes = 0; crashes < 4; crashes++) {
    node.crash("web");
    await wait("20s");
    await node.tick();
  }

  expect((await hub.view()).running).toMatchObject({ health: "unhealthy", code: "CRASH_LOOP" });
});
