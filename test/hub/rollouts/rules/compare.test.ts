import { expect, test } from "vitest";
import { compareReceipts } from "../../../../src/protocol/rollouts/compare.ts";
import { authority } from "./model.ts";

const receipt = authority().receipt("a");
const anchor = { sequence: 3, digest: "d" };
const hubWith = (...receipts) => ({ operations: ["op"], receipts });

test.each([
  ["matches", [{ receipt, anchor }], hubWith({ receipt, ...anchor })],
  ["matches", [{ receipt, anchor: null }], hubWith({ receipt, ...anchor })],
  ["uncertified", [{ receipt, anchor: null }], hubWith()],
  ["differs", [{ receipt, anchor }], hubWith({ receipt, ...anchor, digest: "rewritten" })],
  ["differs", [{ receipt, anchor }], hubWith({ receipt: { ...receipt, boot_id: "other" }, ...anchor })],
  ["missing_on_hub", [{ receipt, anchor }], hubWith()],
  ["missing_on_node", [], hubWith({ receipt, ...anchor })],
  ["expired", [{ receipt, anchor }], { operations: [], receipts: [] }],
  ["unchecked", [{ receipt, anchor }], undefined],
])("tells a node's receipt that is %s (%#)", (verdict, own, hub) => {
  expect(compareReceipts(own, hub).map((row) => row.verdict)).toEqual([verdict]);
});
