import { expect } from "vitest";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const PRODUCTION = { production: true };

/** Each service shows one variable. */
const shop = (version: string, paths: Record<string, string>) => ({
  services: {
    web: server(version),
    ...Object.fromEntries(Object.keys(paths).map((name) => [name.toLowerCase(), server(`\${${name}}`)])),
  },
  manifest: { secrets: Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, { path }])) },
});

/** Version 1 has the password `first-value`, and version 2 runs with `second-value`. */
async function rotatedSince({ hub, node }: Story, later: Record<string, string> = { DB: "db" }) {
  await hub.setSecret("db", "first-value");
  await hub.setSecret("old", "retained-value");
  await hub.publish(shop("1", { DB: "db", OLD: "old" }));
  await node.tick();
  await hub.setSecret("db", "second-value");
  await hub.publish(shop("2", later));
  await node.tick();
}

scenario(
  "a rollback keeps the password that runs, and the older release's own secrets, with no vault",
  async (story) => {
    const { hub, node, network } = story;
    await rotatedSince(story, { RENAMED: "db" });
    await hub.setSecret("old", "never-deployed");
    const asked: string[] = [];
    const { onRequest } = network;
    network.onRequest = (message) => [asked.push(message.path), onRequest(message)];

    await hub.order("rollback");

    expect(await node.tick()).toMatchObject({ result: "applied" });
    expect(node.running()).toEqual({ web: "1", db: "second-value", old: "retained-value" });
    expect(asked.filter((path) => /secret|lease|bundles/.test(path))).toEqual([]);
  },
  PRODUCTION,
);

scenario(
  "a value that is pending stays pending through a rollback, until a refresh",
  async (story) => {
    const { hub, node, wait } = story;
    await rotatedSince(story);
    await hub.setSecret("db", "third-value");
    await wait("5m");
    await node.tick();

    await hub.order("rollback");
    await node.tick();
    await node.tick();
    expect([node.running().db, (await hub.view()).secrets_pending]).toEqual(["second-value", ["DB"]]);

    await hub.order("refresh");
    await node.tick();
    expect(node.running()).toMatchObject({ web: "1", db: "third-value" });
  },
  PRODUCTION,
);

scenario(
  "a rollback that is given again while the node carries it out brings no old password back",
  async (story) => {
    const { hub, node, when } = story;
    await rotatedSince(story);
    await hub.order("rollback");
    let again: Promise<unknown>;
    when(/engine: start \S+ 1$/, () => {
      again = hub.order("rollback");
    });

    await node.tick();
    await again;
    await node.tick();

    expect(node.running()).toMatchObject({ web: "1", db: "second-value" });
  },
  PRODUCTION,
);

scenario(
  "a rollback to a release that the node no longer has reads only what the running one lacks",
  async (story) => {
    const { hub, node } = story;
    await rotatedSince(story);
    const [first] = (await hub.call("GET", "stacks/shop/history")).changes.slice(-1);
    await hub.publish(shop("3", { DB: "db" }));
    await node.tick();
    await node.tick({ prune: true });
    await hub.setSecret("db", "pending-value");
    await hub.setSecret("old", "latest-value");

    await hub.order("rollback", { to: first.sha });
    await node.tick();

    expect(node.running()).toEqual({ web: "1", db: "second-value", old: "latest-value" });
  },
  PRODUCTION,
);

scenario(
  "a refresh in waves that is stopped takes its nodes back to the old value",
  async ({ hub, node, until }) => {
    await hub.setSecret("db", "first-value");
    await hub.publish(shop("1", { DB: "db" }));
    await node.tick();
    await hub.setSecret("db", "second-value");
    const { rollout_id } = await hub.order("refresh", { waves: { sizes: "1", bake_s: 3600 } });
    node.startDaemon();
    await until(async () => node.running().db === "second-value" && (await hub.view()).state === "healthy");

    await hub.call("POST", `/v1/rollouts/${rollout_id}/abort`, {});

    await until(() => node.running().db === "first-value");
  },
  PRODUCTION,
);

scenario("`secret rollback` undoes a bad value on the node", async ({ hub, node, wait }) => {
  await hub.setSecret("db", "first-value");
  await hub.publish(shop("1", { DB: "db" }));
  await hub.setSecret("db", "second-value");
  await node.tick();

  expect(await hub.call("POST", "secrets/rollback", { path: "db" })).toMatchObject({ to: 1, used_by: ["shop"] });
  await wait("5m");
  await node.tick();

  expect(node.running().db).toBe("first-value");
});
