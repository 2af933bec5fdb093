import { expect, test } from "vitest";
import { digestOf, withReceiptDigest } from "../../../src/handoff/documents.ts";
import { sealTransition } from "../../../src/handoff/terraform/seal.ts";
import { verifyPlan } from "../../../src/handoff/terraform/verify.ts";
import { asDocument, inventoryFor, realPlan } from "./fixtures.ts";

const inventory = inventoryFor(realPlan("tofu-release"));
const plan = (kind) => asDocument(realPlan(`tofu-${kind}`));
const receipt = (phase, of = inventory) => verifyPlan(plan(phase), { phase, inventory: of });
const released = (fields = {}) =>
  withReceiptDigest({
    stack: "shop",
    installation_id: "i",
    release_id: "r",
    adoption_receipt_digest: digestOf("adopted"),
    reconciliation_released: true,
    ...fields,
  });
const seal = (parts = {}) =>
  sealTransition({
    inventory,
    releasePlan: plan("release"),
    rollbackPlan: plan("zero-change"),
    releaseReceipt: asDocument(released()),
    ...parts,
  });

test("binds both plans and the release receipt, the same from plans as from their receipts", () => {
  const { receipt_digest, ...content } = seal();
  expect(receipt_digest).toBe(digestOf(content));
  expect(content).toMatchObject({
    release_plan_receipt_digest: receipt("release").receipt_digest,
    rollback_plan_receipt_digest: receipt("zero-change").receipt_digest,
    release_receipt_digest: released().receipt_digest,
  });
  const receipts = { releasePlan: asDocument(receipt("release")), rollbackPlan: asDocument(receipt("zero-change")) };
  expect(seal(receipts)).toEqual(seal());
});

test.each([
  ["still reconciles", released({ reconciliation_released: false })],
  ["names no installation", released({ installation_id: "" })],
  ["was edited", { ...released(), release_id: "other" }],
  ["is for another stack", released({ stack: "blog" })],
  ["is for another inventory", released({ inventory_digest: digestOf("other") })],
  ["is a plan's", receipt("release")],
])("gives no way back with a release receipt that %s", (_, value) => {
  expect(() => seal({ releaseReceipt: asDocument(value) })).toThrow(
    expect.objectContaining({ code: "HANDOFF_REFUSED" }),
  );
});

test.each([
  ["a drifted plan", plan("drifted")],
  ["the receipt of another phase", asDocument(receipt("release"))],
  ["the receipt of another inventory", asDocument(receipt("zero-change", inventoryFor(realPlan("terraform-release"))))],
  ["an edited receipt", asDocument({ ...receipt("zero-change"), plan_digest: digestOf("other") })],
])("refuses %s as the rollback plan", (_, rollbackPlan) => {
  expect(() => seal({ rollbackPlan })).toThrow(expect.objectContaining({ code: "HANDOFF_REFUSED" }));
});
