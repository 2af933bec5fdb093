import assert from "node:assert/strict";
import fc from "fast-check";
import { digestOf, parseDocument } from "../../../src/handoff/documents.ts";
import { readInventory } from "../../../src/handoff/terraform/inventory.ts";
import { kubernetesInventory, parseManifests, parseScope } from "../../../src/handoff/terraform/kubernetes.ts";
import { handoffFiles } from "../../../src/handoff/terraform/prepare.ts";
import { dockerInventory } from "../../../src/handoff/terraform/state.ts";
import { replacedSinceInventory, verifyPlan } from "../../../src/handoff/terraform/verify.ts";
import { asDocument, inventoryOf, stateOf } from "../../handoff/terraform/fixtures.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { damaged, expand, listOf, lists, MIB, objects, piecesOf, type Text } from "../texts.ts";
import { YAML_EXTREMES, YAML_PIECES } from "../yaml.ts";

const codes = ["INPUT_INVALID", "HANDOFF_REFUSED"] as const;
const read = (text: Text) => parseDocument(expand(text), "file.json");
const address = 'module.db["x"].docker_volume.data';
const inventory = inventoryOf([{ address, import_id: "data" }]);

const values = { id: "data", labels: [{ label: "a", value: "hunter2" }] };
const CHANGES = {
  release: { actions: ["forget"], before: values, after: null },
  import: { actions: ["no-op"], before: values, after: values, after_unknown: {}, importing: { id: "data" } },
  "zero-change": { actions: ["no-op"], before: values, after: values, after_unknown: {} },
};
const planFor = (phase) => ({
  format_version: "1.2",
  errored: false,
  applyable: phase !== "zero-change",
  resource_changes: [{ address, change: CHANGES[phase] }],
  resource_drift: [],
  output_changes: { name: { actions: ["no-op"], before: "a", after: "a" } },
  checks: [{ status: "pass", instances: [{ status: "pass" }] }],
});
const soundWith = (more: Text) => ({
  phase: "release",
  text: [JSON.stringify(planFor("release")).slice(0, -1), ',"more":', ...more, "}"],
});

const plans: Fuzzer<{ phase: string; text: Text }> = {
  name: "a damaged Terraform plan passes only if it changes nothing, or gives a named error that shows no value",
  codes,
  runs: 150,
  inputs: fc.oneof(
    ...Object.keys(CHANGES).map((phase) => fc.record({ phase: fc.constant(phase), text: damaged(planFor(phase)) })),
  ),
  extremes: {
    "objects 3,000 deep": soundWith(objects(3000)),
    "lists 100,000 deep": soundWith(lists(100_000)),
    "a number of a million digits": soundWith([["1", MIB]]),
    "10,000 empty changes": { phase: "release", text: ['{"resource_changes":', ...listOf("{}", 10_000), "}"] },
  },
  check({ phase, text }) {
    try {
      verifyPlan(read(text), { phase, inventory });
      replacedSinceInventory(read(text), { phase, inventory });
    } catch (error) {
      assert.doesNotMatch(String(error), /hunter2/);
      throw error;
    }
    const [{ change }, ...others] = JSON.parse(expand(text)).resource_changes;
    assert.deepEqual([change.actions, others], [CHANGES[phase].actions, []]);
    if (phase === "zero-change") assert.deepEqual(change.after, change.before);
  },
};

const sealedWith = (each: Text): Text => [
  '{"schema_version":"tugd.handoff-inventory.v1","namespace":"shop",',
  '"objects":[{"import_id":"a","render_digest":"","address":"',
  ...each,
  '"}]}',
];

const inventories: Fuzzer<Text> = {
  name: "any inventory gives the files of a handoff, with fixed names, or a named error",
  codes,
  runs: 60,
  inputs: damaged({ ...inventory, left_out: [] }),
  extremes: {
    "an address 20,000 modules deep": sealedWith([["module.a.", 20_000], "docker_volume.a["]),
    "a key of 200 kB": sealedWith(['docker_volume.a[\\"', ["a", 200_000], '\\"]']),
  },
  check(text) {
    const { name, value } = read(text);
    // Sealed again, so that damage gets past the digest.
    const sealed = { ...value, inventory_digest: digestOf({ ...value, inventory_digest: undefined }) };
    const preparation = { inventory: readInventory({ name, value: sealed }), inventoryText: "", program: "tofu" };
    for (const file of Object.keys(handoffFiles({ ...preparation, folder: "/handoff" }))) {
      assert.match(file, /^\w[\w.-]*$/);
    }
  },
};

const states: Fuzzer<Text> = {
  name: "any Terraform state gives an inventory that reads back, or a named error",
  codes,
  runs: 60,
  inputs: damaged(stateOf({ [address]: "data", "docker_container.web": "1" })),
  extremes: {
    "modules 1,000 deep": [
      '{"format_version":"1.0","values":{"root_module":',
      ['{"child_modules":[', 1000],
      ["]}", 1000],
      "}}",
    ],
  },
  check(text) {
    const made = dockerInventory("shop", read(text));
    assert.doesNotThrow(() => readInventory(asDocument(made)));
  },
};

const scope = parseScope("{namespace: shop, components: [a], service_components: []}", "scope.yaml");
const manifests: Fuzzer<Text> = {
  name: "any Kubernetes manifests give an inventory or a named error",
  codes,
  runs: 60,
  inputs: fc.oneof(
    piecesOf(["kind", "List", "items", ...YAML_PIECES], 20),
    damaged({ kind: "List", items: [{ kind: "Deployment", metadata: { name: "a", namespace: "shop" }, spec: {} }] }),
  ),
  extremes: YAML_EXTREMES,
  check: (text) => kubernetesInventory(scope, parseManifests(expand(text), "all.yaml")),
};

export const terraform = [plans, inventories, states, manifests];
