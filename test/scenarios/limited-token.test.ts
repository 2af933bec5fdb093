import { expect } from "vitest";
import { type Story, scenario, server } from "../sim/scenario/index.ts";

const REFUSED = { result: "failed", code: "REACH_REFUSED" };
const APPLIED = { result: "applied" };

/** `shop`, with a volume of that name. */
const mounting = (name: string, version = "1", manifest = {}, mount = "data:/data") => ({
  services: { web: server(version, { volumes: [mount] }) },
  top: { volumes: { data: { name } } },
  manifest: { data_moved: ["web"], ...manifest },
});

async function withBilling({ hub, node }: Story, name = "billing_db", stack = "billing") {
  await hub.publish(mounting(name, "billing", { stack }));
  await node.tick({ stack });
}

scenario("a limited token's bundle is refused another stack's volume, whoever sends it again", async (story) => {
  const { hub, node, addNode } = story;
  await withBilling(story);
  await hub.limitedTo("shop", () => hub.publish(mounting("shop_data")));
  expect(await node.tick()).toMatchObject(APPLIED);

  const { sha } = await hub.limitedTo("shop", () => hub.publish(mounting("billing_db", "2")));
  expect(await node.tick()).toMatchObject({ ...REFUSED, detail: expect.stringContaining("volumes.data (billing_db)") });
  await hub.order("refresh");
  expect(await node.tick()).toMatchObject(REFUSED);
  await hub.order("rollback");
  await node.tick();
  await hub.order("rollback", { to: sha });
  expect(await node.tick()).toMatchObject(REFUSED);
  expect(await (await addNode("b")).tick()).toMatchObject(REFUSED);
  expect(node.running()).toEqual({ web: "1" });

  await hub.publish(mounting("billing_db", "2"));
  expect(await node.tick()).toMatchObject(APPLIED);
});

scenario("a stack keeps what a wider token gave it, also after a down and on a new node", async (story) => {
  const { hub, node, addNode } = story;
  await withBilling(story);
  await hub.publish(mounting("billing_db", "1", {}, "data:/data:ro"));
  await node.tick();
  await node.tick();
  await hub.order("down");
  await node.tick();

  await hub.limitedTo("shop", () => hub.publish(mounting("billing_db", "2", {}, "data:/data:ro")));
  expect(await node.tick()).toMatchObject(APPLIED);
  expect(await (await addNode("b")).tick()).toMatchObject(APPLIED);

  await hub.limitedTo("shop", () => hub.publish(mounting("billing_db", "3")));
  expect(await node.tick()).toMatchObject({ ...REFUSED, detail: expect.stringContaining("could only read") });
});

scenario("a name that looks like the stack's own is refused if it is another's", async (story) => {
  const { hub, node } = story;
  await withBilling(story, "shop_taken");
  await hub.publish(mounting("shop_eu_db", "1", { stack: "shop_eu" }), { labels: { region: "eu" } });

  for (const name of ["shop_taken", "shop_eu_db", "shop-admin_db"]) {
    await hub.limitedTo("shop", () => hub.publish(mounting(name)));
    expect(await node.tick(), name).toMatchObject(REFUSED);
  }
  await hub.limitedTo("shop", () => hub.publish(mounting("shop-data")));
  expect(await node.tick()).toMatchObject(APPLIED);
});

scenario(
  "a limited token's var stays limited in a wider token's bundle, until a wider token sets it",
  async (story) => {
    const { hub, node } = story;
    const byVar = (version: string) => mounting("${VOLUME}", version, { vars: ["VOLUME"] });
    await withBilling(story);
    await hub.setVars({ VOLUME: "shop_data" });
    await hub.publish(byVar("1"));
    await node.tick();

    await hub.limitedTo("shop", () => hub.setVars({ VOLUME: "billing_db" }, { stack: "shop" }));
    expect(await node.tick()).toMatchObject(REFUSED);
    await hub.publish(byVar("2"));
    expect(await node.tick()).toMatchObject(REFUSED);

    await hub.setVars({ VOLUME: "billing_db" }, { stack: "shop" });
    await hub.order("refresh");
    expect(await node.tick()).toMatchObject(APPLIED);
  },
);

scenario("a limited token's var does not hold up what a wider token wrote into the bundle", async (story) => {
  const { hub, node } = story;
  await withBilling(story);
  await hub.limitedTo("shop", () => hub.setVars({ TAG: "7" }, { stack: "shop" }));

  await hub.publish(mounting("billing_db", "${TAG}", { vars: ["TAG"] }));

  expect(await node.tick()).toMatchObject(APPLIED);
  expect(node.running()).toEqual({ web: "7" });
});

scenario("a limited token's secret reaches no further, by rotation or by a refresh", async (story) => {
  const { hub, node, wait } = story;
  const setName = (value: string) => hub.call("PUT", "secrets", { path: "shop/volume", value });
  await withBilling(story);
  await setName("shop_data");
  await hub.publish(mounting("${VOLUME}", "1", { secrets: { VOLUME: { path: "shop/volume" } } }));
  await node.tick();

  await hub.limitedTo("shop", () => setName("billing_db"));
  await wait("5m");
  expect(await node.tick()).toMatchObject(REFUSED);
  await hub.order("refresh");
  expect(await node.tick()).toMatchObject(REFUSED);
});

scenario("the limits go with a lockstep and with waves", async (story) => {
  const { hub, node, until } = story;
  await withBilling(story);
  node.startDaemon();
  for (const [version, how] of Object.entries({ 1: { lockstep: { deadline_s: 60 } }, 2: { waves: { sizes: "1" } } })) {
    const { rollout_id } = await hub.limitedTo("shop", () => hub.publish(mounting("billing_db", version), how));
    await until(async () => (await hub.call("GET", `/v1/rollouts/${rollout_id}`)).ended_at);
    expect(JSON.stringify(await hub.call("GET", `/v1/rollouts/${rollout_id}`))).toContain("REACH_REFUSED");
    expect(node.running()).toEqual({});
  }
});
