import { expect } from "vitest";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const FILES_LABEL = "com.docker.compose.project.config_files";
const HASH_LABEL = "com.docker.compose.config-hash";
const byHand = { [FILES_LABEL]: "/root/shop/compose.yaml" };

/** Puts another container in the place of a service's, with no tick in between. */
function replace({ dockerd }: Story["node"], old: ReturnType<Story["node"]["container"]>, change) {
  dockerd.remove(old);
  dockerd.start(dockerd.create({ ...old, ...change, labels: { ...old.labels, ...change.labels } }));
}

const otherSettings = { environment: { VERSION: "by hand" }, labels: { ...byHand, [HASH_LABEL]: "other" } };

for (const [what, change] of [
  ["configuration", otherSettings],
  ["image", { environment: { VERSION: "by hand" }, image: "newer" }],
] as const) {
  scenario(`a container with another ${what} is not the release's, and is replaced`, async ({ hub, node, wait }) => {
    await hub.publish({ services: { web: server(), cache: server() } });
    await node.tick();
    node.dockerd.tag(`sha256:${"f".repeat(64)}`, "newer");
    replace(node, node.container("web"), change);
    await wait("1m");

    expect((await node.status()).running).toMatchObject({
      health: "unhealthy",
      detail: expect.stringContaining("shop-web-1 was not made from this release"),
    });
    expect(await node.tick()).toMatchObject({ result: "applied", work: { kind: "heal" } });
    expect([node.running(), node.count("cache")]).toEqual([{ web: "1", cache: "1" }, 1]);
    expect((await hub.view()).running.health).toBe("healthy");
  });
}

scenario("one with data is only reported, until the stack is published again", async ({ hub, node, wait }) => {
  const shop = { services: { db: server("1", { volumes: ["./db:/db"] }) } };
  await hub.publish(shop);
  await node.tick();
  replace(node, node.container("db"), otherSettings);
  await wait("1m");

  expect(await node.tick()).toMatchObject({ exitCode: 1, detail: expect.stringContaining("only a publish") });
  expect([node.running(), (await hub.view()).running.health]).toEqual([{ db: "by hand" }, "unhealthy"]);

  await hub.publish(shop);
  await node.tick();
  expect([node.running(), (await hub.view()).running.health]).toEqual([{ db: "1" }, "healthy"]);
});

scenario(
  "one that was made again by hand as it was, or that an earlier release made, counts",
  async ({ hub, node, wait }) => {
    await hub.publish({ services: { web: server("1"), cache: server() } });
    await node.tick();
    await hub.publish({ services: { web: server("2"), cache: server() } });
    await node.tick();
    replace(node, node.container("web"), { labels: byHand });
    const ids = node.ids();
    await wait("1m");

    expect(await node.tick()).toMatchObject({ exitCode: 0 });
    expect([node.ids(), (await hub.view()).running.health]).toEqual([ids, "healthy"]);
  },
);

scenario(
  "a release that Compose could not start is not proved by the containers of the one before",
  async ({ hub, node, wait }) => {
    await hub.publish({ services: { web: server("1"), cache: server() } });
    await node.tick();
    const { create } = node.dockerd;
    node.dockerd.create = () => {
      throw new Error("invalid mount config");
    };
    await hub.publish({ services: { web: server("2"), cache: server() }, manifest: { auto_rollback: false } });
    expect(await node.tick()).toMatchObject({ code: "START_FAILED" });
    node.dockerd.create = create;
    await wait("1m");

    expect(await node.tick()).toMatchObject({ result: "failed" });
    expect(node.running()).toEqual({ web: "1", cache: "1" });
    expect(await hub.view()).toMatchObject({
      state: "failed",
      running: { health: "unhealthy", detail: "shop-web-1 was not made from this release." },
    });
  },
);
