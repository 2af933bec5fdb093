import { describe, expect, test } from "vitest";
import { isFailure } from "../../../../src/core/failure.ts";
import { parsePlan } from "../../../../src/hub/placement/rules/plan.ts";
import { ownersOf } from "../../../../src/protocol/placement/ownership.ts";
import { deploymentsFor, readCases } from "./cases.ts";

const cases = readCases("plans");
const nodes = { a: "http://a.test:8775", b: null };

function verdict(plan: unknown) {
  try {
    return parsePlan(plan);
  } catch (error) {
    if (isFailure(error, "PLAN_INVALID")) return undefined;
    throw error;
  }
}

describe("a plan", () => {
  test.each(cases)("$name: valid is $valid", ({ plan, valid }) => {
    expect(verdict(plan) !== undefined).toBe(valid);
  });

  test("is single and stateless, with no endpoints, unless it says otherwise", () => {
    expect(parsePlan({ nodes, deployments: deploymentsFor({ shop: ["b"] }) }).deployments.shop).toEqual({
      mode: "single",
      state: "stateless",
      instances: [{ node: "b", endpoints: {} }],
    });
  });

  test.each([
    "http://a?",
    "http://a/#",
    "http://@a",
    "http:a",
    "http:///a",
    " http://a",
    "http://a\\b",
    "http://a:99999",
  ])("refuses the address %j", (address) => expect(verdict({ nodes: { a: address } })).toBeUndefined());

  test("names a misspelt key and the right one", () => {
    const plan = { nodes, deployments: { shop: { instances: [{ node: "a", endpionts: {} }] } } };
    expect(() => parsePlan(plan)).toThrow("`deployments.shop.instances.0.endpionts` (did you mean `endpoints`?)");
  });

  test("needs an identity that pins what a stateless standby serves", () => {
    const withKey = (key: string) =>
      JSON.parse(
        JSON.stringify({ nodes, deployments: deploymentsFor({ shop: ["a", "b"] }) }).replaceAll("version", key),
      );
    expect(["data.0.id", "image_digest", "id", "name"].map((key) => !!verdict(withKey(key)))).toEqual([
      true,
      true,
      false,
      false,
    ]);
  });

  test("must have the state that the hub requires, in either spelling", () => {
    const plan = (state: string) => ({ nodes, deployments: { shop: { state, instances: [{ node: "a" }] } } });
    expect(() => parsePlan(plan("stateless"), { shop: "snapshot" })).toThrow("must have the state `snapshot`");
    expect(() => parsePlan(plan("speaker_catalog"), { shop: "snapshot" })).not.toThrow();
  });

  test("treats JavaScript's own property names as plain names", () => {
    expect(verdict({ nodes, deployments: deploymentsFor({ shop: ["constructor"] }) })).toBeUndefined();
    expect(verdict(JSON.parse('{"deployments": {"__proto__": {"instances": []}}}'))).toBeUndefined();
    expect(ownersOf(parsePlan({}), "toString")).toBeUndefined();
  });
});
