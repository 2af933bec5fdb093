import assert from "node:assert/strict";
import fc from "fast-check";
import { parsePlanFile } from "../../../src/cli/placement/plan-file.ts";
import { parsePlan } from "../../../src/hub/placement/rules/plan.ts";
import { readCases } from "../../hub/placement/rules/cases.ts";
import { type Fuzzer, unlessRefused } from "../fuzzer.ts";
import { expand, listOf, objects, piecesOf, placesIn, type Text } from "../texts.ts";
import { YAML_EXTREMES, YAML_PIECES } from "../yaml.ts";

const anything = fc.oneof(fc.jsonValue(), fc.constantFrom("a", "b", "ha", "single", "snapshot", undefined));
const damage = fc.array(fc.tuple(fc.nat(), anything), { minLength: 1, maxLength: 3 });
const instances = '"deployments":{"shop":{"mode":"ha","instances":';

const sent: Fuzzer<Text> = {
  name: "a placement plan that is damaged anywhere is refused, or else keeps every promise and reads back the same",
  codes: [],
  runs: 400,
  inputs: fc.tuple(fc.constantFrom(...readCases("plans")), damage).map(([sample, edits]) => {
    const plan = structuredClone(sample.plan);
    for (const [index, value] of edits) {
      const places = placesIn(plan);
      const [parent, key] = places[index % places.length];
      parent[key] = structuredClone(value);
    }
    return [JSON.stringify(plan)];
  }),
  extremes: {
    "a field 100,000 deep": [`{${instances}[{"node":"a","endpoints":{"a":{"identity":`, ...objects(100_000), "}}}]}}}"],
    "10,000 empty instances": [`{${instances}`, ...listOf("{}", 10_000), "}}}"],
    "10,000 nodes": ['{"nodes":{', ['"n#{n}":null,', 10_000], '"a":null}}'],
  },
  async check(text) {
    const plan = await unlessRefused(["PLAN_INVALID"], () => parsePlan(JSON.parse(expand(text))));
    if (!plan) return;
    const saved = JSON.stringify(plan);
    assert.deepEqual(parsePlan(JSON.parse(saved)), plan);
    for (const { mode, instances } of Object.values(plan.deployments)) {
      const owners = instances.map(({ node }) => node);
      assert.equal(owners.length === 1, mode === "single");
      assert.equal(Object.keys(plan.nodes).filter((node) => owners.includes(node)).length, owners.length);
    }
  },
};

const written: Fuzzer<Text> = {
  name: "any plan file gives something that can be sent, or a named error",
  codes: ["PLAN_INVALID"],
  runs: 100,
  inputs: piecesOf(["nodes", "deployments", "instances", "node", ...YAML_PIECES], 20),
  extremes: YAML_EXTREMES,
  check: (text) => assert.match(JSON.stringify(parsePlanFile(Buffer.from(expand(text)), "plan.yaml")), /^[{"]/),
};

export const plans = [sent, written];
