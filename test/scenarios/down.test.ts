import { expect } from "vitest";
import { volumePath } from "../sim/host/dockerd.ts";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const shop = {
  services: { db: server("${KEY}", { volumes: ["./db:/db", "named:/named", "/anonymous"] }) },
  top: { volumes: { named: {} } },
  manifest: { secrets: { KEY: { path: "key" } } },
};

/** Deploys the stack and writes into each of its mounts. Gives the function that counts what is left of that. */
async function deployWithData({ hub, node }: Story) {
  await hub.setSecret("key", "secret-value");
  await hub.publish(shop);
  await node.tick();
  const places = node.container("db").mounts.map(({ type, source }) => (type === "bind" ? source : volumePath(source)));
  for (const place of places) node.files.store(`${place}/rows`, "written");
  return () => places.filter((place) => node.files.text(`${place}/rows`) === "written").length;
}

scenario("`down` removes the containers and the secrets, and the next publish finds the data", async (story) => {
  const { hub, node } = story;
  const kept = await deployWithData(story);
  const { mounts } = node.container("db");

  await hub.order("down");
  expect(await node.tick()).toMatchObject({ result: "down", exitCode: 0 });
  expect([node.ids(), node.filesHolding("secret-value"), (await hub.view()).state]).toEqual([{}, [], "down"]);

  await hub.publish(shop);
  await node.tick();
  expect([node.container("db").mounts, kept()]).toEqual([mounts, 3]);
});

scenario("a purge deletes every kind of data, also after a plain `down`", async (story) => {
  const { hub, node } = story;
  const kept = await deployWithData(story);
  await hub.order("down");
  await node.tick();

  await hub.order("down", { purge_volumes: true });
  await node.tick();

  expect(kept()).toBe(0);
});

scenario("`volumes_on_absent: purge` makes a plain `down` purge", async (story) => {
  const kept = await deployWithData(story);
  story.node.configure({ volumes_on_absent: "purge" });

  await story.hub.order("down");
  await story.node.tick();

  expect(kept()).toBe(0);
});

scenario(
  "a production node never purges",
  async (story) => {
    const { node } = story;
    const kept = await deployWithData(story);
    node.configure({ volumes_on_absent: "purge" });

    expect(await node.remove({ purgeVolumes: true })).toMatchObject({ result: "down" });

    expect([node.ids(), kept()]).toEqual([{}, 3]);
  },
  { production: true },
);

scenario("a `down` that finds the engine away is not reported as done until it is", async (story) => {
  const { hub, node } = story;
  await deployWithData(story);
  await hub.order("down");

  node.dockerd.halt();
  expect((await node.tick()).result).not.toBe("down");
  expect((await hub.view()).state).not.toBe("down");

  node.dockerd.boot();
  expect([(await node.tick()).result, node.ids()]).toEqual(["down", {}]);
});
