import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { assign, parsePrior } from "../../../../src/hub/placement/rules/assignment.ts";
import { readCases } from "./cases.ts";

describe("assignment", () => {
  test.each(readCases("assignments"))("gives the known answer to case %#", ({ input, expect: expected }) => {
    const answer = assign({
      name: input.cluster_name,
      instances: input.desired_instances,
      nodes: input.candidate_nodes,
      prior: input.prior_plan && parsePrior(JSON.stringify(input.prior_plan), "prior.json"),
      rebalance: input.rebalance,
    });
    expect(answer).toEqual({ ...expected, plan_id: `placement-${expected.plan_hash}` });
  });

  test("moves only the ordinal whose node is gone", () => {
    const prior = assign({ name: "db", instances: 3, nodes: ["a", "b", "c"] });
    expect(assign({ name: "db", instances: 3, nodes: [" d", "c ", "b", ""], prior })).toMatchObject({
      assignments: { 0: "d", 1: "b", 2: "c" },
      metadata: { reused: false, regenerated: true, reason: "assigned_node_no_longer_eligible" },
    });
  });

  test("keeps every binding that it can, and keeps instances apart while there are nodes enough", () => {
    const nodes = fc.uniqueArray(fc.constantFrom(..."abcdefg"), { minLength: 1 });
    const property = fc.property(nodes, nodes, fc.nat(), fc.nat(), (before, after, first, second) => {
      const prior = assign({ name: "db", instances: (first % before.length) + 1, nodes: before });
      const instances = (second % after.length) + 1;
      const chosen = Object.values(assign({ name: "db", instances, nodes: after, prior }).assignments);
      expect(new Set(chosen).size).toBe(instances);
      for (const [ordinal, node] of Object.values(prior.assignments).slice(0, instances).entries()) {
        if (after.includes(node)) expect(chosen[ordinal]).toBe(node);
      }
    });
    fc.assert(property);
  });

  test("refuses no nodes, a count below 1 and a damaged prior plan", () => {
    const good = JSON.stringify(assign({ name: "db", instances: 1, nodes: ["a", "b"] }));
    expect(() => assign({ name: "db", instances: 1, nodes: [" "] })).toThrow("no nodes");
    expect(() => assign({ name: "db", instances: 0, nodes: ["a"] })).toThrow("number of instances");
    for (const text of [good.slice(0, 40), "[]", good.replace('"0":"a"', '"0":"b"')]) {
      expect(() => parsePrior(text, "prior.json")).toThrow("prior.json is damaged");
    }
  });
});
