import { describe, expect, test } from "vitest";
import { planMove } from "../../../../src/hub/placement/rules/move.ts";
import { parsePlan } from "../../../../src/hub/placement/rules/plan.ts";
import { NOTHING_PLACED } from "../../../../src/hub/placement/rules/state.ts";
import { listenFor, parseListen } from "../../../../src/protocol/placement/listen.ts";
import { deploymentsFor } from "./cases.ts";

const api = { url: "https://db.test/v1", health_url: "http://a.test:81/health" };
const plan = parsePlan({
  nodes: { a: "http://a.test:8775", b: "http://[fd00::2]:8775", c: null },
  deployments: { db: { instances: [{ node: "a", endpoints: { api } }] }, ...deploymentsFor({ web: ["a", "b"] }) },
});
const moved = (request) => planMove({ ...NOTHING_PLACED, plan }, request).deployment.instances;

describe("a move", () => {
  test("points the URLs that named the old node at the new one, and leaves others alone", () => {
    expect(moved({ service: "db", to: "b" })[0]?.endpoints.api).toMatchObject({
      url: api.url,
      health_url: "http://[fd00::2]:81/health",
    });
  });

  test("asks for the host when the new node has no address", () => {
    expect(() => moved({ service: "db", to: "c" })).toThrow("Node c has no address");
    expect(() => moved({ service: "db", to: "c", host: "not a host" })).toThrow("not valid");
    expect(moved({ service: "db", to: "c", host: "c.test" })[0]?.endpoints.api?.url).toBe("https://c.test/v1");
  });

  test("asks which of several instances is meant, and keeps their order", () => {
    expect(() => moved({ service: "web", to: "c" })).toThrow("instances on node a, b");
    expect(moved({ service: "web", to: "c", from: "a" }).map(({ node }) => node)).toEqual(["c", "b"]);
  });
});

test.each([
  ["http://10.0.0.5:9000", { host: undefined, port: 9000 }],
  ["http://127.0.0.2:9000/", { host: "127.0.0.2", port: 9000 }],
  ["http://[::1]:9000", { host: "::1", port: 9000 }],
  ["https://proxy.test", { host: undefined, port: 8775 }],
])("a node with the address %s listens where that reaches it", (address, expected) => {
  expect(parseListen(listenFor(address))).toEqual(expected);
});
