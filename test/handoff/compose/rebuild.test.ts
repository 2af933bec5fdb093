import { expect, test } from "vitest";
import { cautions } from "../../../src/handoff/compose/forecast.ts";
import { rebuildService, settingsNotCarried } from "../../../src/handoff/compose/rebuild.ts";

const containerWith = (Config, HostConfig = {}) => ({
  ...{ id: "abc", name: "db", service: "db", state: "running", foreign: true },
  settings: { Config, HostConfig, ImageConfig: {}, Mounts: [], NetworkSettings: { Networks: {} } },
});
const cautionsFor = (HostConfig) =>
  cautions({ containers: [containerWith({}, HostConfig)], origins: { db: "foreign" }, hostPaths: [] }).join("\n");

test.each([
  [0, "0s"],
  [30, "30s"],
  [null, undefined],
  [undefined, undefined],
])("a stop timeout of %s is rebuilt as %s", (StopTimeout, period) => {
  expect(rebuildService(containerWith({ StopTimeout }), { project: "shop" }).stop_grace_period).toBe(period);
});

test("a swappiness of 0, which Compose takes for none, is named as lost", () => {
  expect(cautionsFor({ MemorySwappiness: 0 })).toContain("lacks MemorySwappiness of db");
  expect(cautionsFor({ MemorySwappiness: null })).not.toContain("MemorySwappiness");
});

test("adoption says beforehand that a stop deletes a container that runs with --rm", () => {
  expect(cautionsFor({ AutoRemove: true })).toContain("Started with --rm: db.");
  expect(cautionsFor({ AutoRemove: false })).not.toContain("--rm");
});

test("links, a fixed MAC address and the default bridge beside another network are named as lost", () => {
  const { settings } = containerWith({ MacAddress: "02:42:ac:11:00:09" }, { Links: ["/a:/db/a"] });
  const on = (Networks) => settingsNotCarried({ ...settings, NetworkSettings: { Networks } });
  expect(on({ bridge: {} })).toEqual(["Links", "MacAddress"]);
  expect(on({ bridge: {}, back: {} })).toEqual(["Links", "MacAddress", "the default bridge"]);
});
