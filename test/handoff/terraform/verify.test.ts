import { parse, stringify } from "lossless-json";
import { describe, expect, test } from "vitest";
import { digestOf, parseDocument } from "../../../src/handoff/documents.ts";
import { replacedSinceInventory, STATE_EFFECTS, verifyPlan } from "../../../src/handoff/terraform/verify.ts";
import { asDocument, fixture, inventoryFor, inventoryOf, realPlan } from "./fixtures.ts";

const refused = expect.objectContaining({ code: "HANDOFF_REFUSED" });
const cases = fixture("handoff-plans.jsonl")
  .trim()
  .split("\n")
  .map((line) => parse(line));

function refusal(name, phase, edit, options = {}) {
  const plan = realPlan(name);
  const inventory = inventoryFor(plan);
  edit(plan);
  try {
    verifyPlan(asDocument(plan), { phase, inventory, ...options });
  } catch (error) {
    expect(error).toEqual(refused);
    return error.detail;
  }
}

test.each(cases)("judges the plan: $name", ({ plan, phase, objects, valid, plan_digest }) => {
  const verify = () => verifyPlan(parseDocument(stringify(plan), "plan"), { phase, inventory: inventoryOf(objects) });
  if (valid) expect(verify().plan_digest).toBe(plan_digest);
  else expect(verify).toThrow(refused);
});

describe.each(["terraform", "tofu"])("whole plans of %s", (program) => {
  test.each(["release", "import", "zero-change", "drifted", "import-replaces"])("%s passes no other phase", (kind) => {
    const passed = Object.keys(STATE_EFFECTS).filter((phase) => !refusal(`${program}-${kind}`, phase, () => {}));
    expect(passed).toEqual(kind in STATE_EFFECTS ? [kind] : []);
  });
});

test("gives a receipt that authorises no change and carries its own digest", () => {
  const plan = realPlan("tofu-release");
  const inventory = inventoryFor(plan);
  const { receipt_digest, ...content } = verifyPlan(asDocument(plan), { phase: "release", inventory });
  expect(content).toEqual({
    schema_version: "tugd.handoff-plan-receipt.v1",
    phase: "release",
    inventory_digest: inventory.inventory_digest,
    plan_digest: digestOf(plan),
    object_count: 2,
    live_mutation_authorized: false,
    state_effect: "forgotten-without-destroy",
  });
  expect(receipt_digest).toBe(digestOf(content));
});

test("sees a difference between numbers that a double cannot tell apart", () => {
  const plan = realPlan("terraform-zero-change");
  plan.resource_changes[0].change.before.memory = "A";
  plan.resource_changes[0].change.after.memory = "B";
  const text = JSON.stringify(plan).replace('"A"', "9007199254740992").replace('"B"', "9007199254740993");
  const expected = { phase: "zero-change", inventory: inventoryFor(plan) };
  expect(() => verifyPlan(parseDocument(text, "plan"), expected)).toThrow(/web: before and after differ in memory/);
});

test("names the address and the attribute, but no value, marked sensitive or not", () => {
  const detail = refusal("terraform-zero-change", "zero-change", (plan) => {
    Object.assign(plan.resource_changes[0].change.after, { env: ["KEY=hunter2"], log_opts: { hunter2: "x" } });
    plan.resource_drift = [plan.resource_changes[0]];
    plan.output_changes = { password: { actions: ["update"], before: "hunter2", after: "hunter22" } };
  });
  expect(detail).toContain("docker_container.web: before and after differ in env, log_opts");
  expect(detail).toContain("output.password");
  expect(detail).not.toContain("hunter2");
});

test("does not quote a plan that is cut short", () => {
  expect(() => parseDocument('{"env": hunter2', "plan.json")).toThrow(/^plan.json is not one JSON object[^2]*$/);
});

test.each([
  ["creates while it forgets", "release", ({ change }) => change.actions.unshift("create")],
  ["forgets what is not there", "release", ({ change }) => Object.assign(change, { before: null })],
  ["keeps what it forgets", "release", ({ change }) => Object.assign(change, { after: {} })],
  ["forgets a deposed object", "release", (resource) => Object.assign(resource, { deposed: "00000001" })],
  ["imports another id", "import", ({ change }) => Object.assign(change, { importing: { id: "other" } })],
  ["imports nothing", "import", ({ change }) => Object.assign(change, { importing: undefined })],
  ["leaves a value open", "zero-change", ({ change }) => Object.assign(change, { after_unknown: { ports: [true] } })],
  ["has no values", "zero-change", ({ change }) => Object.assign(change, { before: null, after: null })],
])("refuses a plan that %s", (_, phase, edit) => {
  expect(refusal(`tofu-${phase}`, phase, (plan) => edit(plan.resource_changes[0]))).toMatch(/docker_\w+\.\w+: /);
});

test("refuses a plan that would invoke an action", () => {
  const edit = (plan) => Object.assign(plan, { action_invocations: [{ address: "action.x.restart" }] });
  expect(refusal("terraform-release", "release", edit)).toContain("action.x.restart");
});

test("accepts an import that has no `before`", () => {
  expect(refusal("tofu-import", "import", (plan) => delete plan.resource_changes[0].change.before)).toBeUndefined();
});

describe("a shared state", () => {
  const other = (change) => (plan) =>
    plan.resource_changes.push({
      address: "random_id.x",
      change: { actions: ["no-op"], before: {}, after: {}, ...change },
    });

  test("may hold other no-ops only with --allow-unrelated", () => {
    expect(refusal("tofu-release", "release", other())).toContain("--allow-unrelated");
    expect(refusal("tofu-release", "release", other(), { allowUnrelated: true })).toBeUndefined();
  });

  test.each([{ actions: ["forget"] }, { actions: ["update"] }, { importing: { id: "x" } }, { after: { a: 1 } }])(
    "may not hold %j",
    (change) =>
      expect(refusal("tofu-release", "release", other(change), { allowUnrelated: true })).toContain("random_id.x"),
  );
});

test("notices an object that was replaced after the inventory was taken", () => {
  const inventory = inventoryFor(realPlan("tofu-release"));
  const replaced = (phase) => replacedSinceInventory(asDocument(realPlan(`terraform-${phase}`)), { phase, inventory });
  expect(replaced("release")).toEqual(["docker_container.web", "docker_volume.data"]);
  expect(replaced("zero-change")).toEqual(["docker_volume.data"]);
});

test("believes neither a no-op output that differs nor a passing check with a failed instance", () => {
  const detail = refusal("terraform-zero-change", "zero-change", (plan) => {
    plan.output_changes = { url: { actions: ["no-op"], before: "a", after: "b" } };
    plan.checks = [{ status: "pass", instances: [{ status: "fail" }] }];
  });
  expect(detail).toMatch(/output.url: differs.*its check is "fail"/s);
});
