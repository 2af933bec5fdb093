import { expect } from "vitest";
import { type Story, scenario, script, server } from "../sim/scenario/index.ts";

const version = (number: number) => ({
  services: { web: server(`${number}`, { image: `registry.test/app:${number}` }) },
});
const images = ({ node }: Story) =>
  [1, 2, 3, 4, 5].filter((number) => node.dockerd.imageId(`registry.test/app:${number}`));

async function deployEach({ hub, node }: Story, numbers: number[]) {
  for (const number of numbers) {
    await hub.publish(version(number));
    await node.tick();
  }
}

scenario("a node keeps `keep_releases` releases, with their bundles and images", async (story) => {
  const { node } = story;
  node.configure({ keep_releases: 3 });

  await deployEach(story, [1, 2, 3, 4, 5]);

  expect(node.files.list(node.paths().releases)).toHaveLength(3);
  expect(node.files.list(node.paths().bundles)).toHaveLength(3);
  expect(images(story)).toEqual([3, 4, 5]);
});

scenario("`tick --prune` leaves what a rollback needs", async (story) => {
  const { hub, node } = story;
  await deployEach(story, [1, 2, 3, 4]);

  await node.tick({ prune: true });
  expect(images(story)).toEqual([3, 4]);

  node.reachesRegistry = false;
  await hub.order("rollback");
  await node.tick();
  expect(node.running()).toEqual({ web: "3" });
});

scenario("an image that was there before, or has a tag of the user's, stays", async (story) => {
  const { node } = story;
  node.dockerd.tag(`sha256:${"1".repeat(64)}`, "registry.test/app:1");
  node.reachesRegistry = false;
  await deployEach(story, [1]);
  node.reachesRegistry = true;
  await deployEach(story, [2]);
  node.dockerd.tag(node.container("web").imageId, "mine:latest");
  await deployEach(story, [3, 4, 5]);

  await node.tick({ prune: true });

  expect(images(story).filter((number) => number !== 2)).toEqual([1, 4, 5]);
  expect(node.dockerd.imageId("mine:latest")).toBeDefined();
});

scenario("refreshes and failed releases do not push out the bundle to go back to", async (story) => {
  const { hub, node } = story;
  node.configure({ keep_releases: 2 });
  await deployEach(story, [1, 2]);
  for (const code of [1, 2, 3]) {
    await hub.order("refresh");
    await node.tick();
    await node.apply({ services: { web: script(`exit ${code}`) } });
  }

  node.reachesRegistry = false;
  await hub.order("rollback");
  await node.tick();

  expect(node.running()).toEqual({ web: "1" });
});
