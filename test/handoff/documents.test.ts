import { expect, test } from "vitest";
import { digestOf, parseDocument } from "../../src/handoff/documents.ts";

const nested = (depth) => `${'{"[":'.repeat(depth)}0${"}".repeat(depth)}`;

test("a document may nest 200 levels deep, and no more", () => {
  expect(digestOf(parseDocument(nested(200), "plan.json").value)).toMatch(/^sha256:/);
  expect(() => parseDocument(nested(201), "plan.json")).toThrow("plan.json is nested more than 200 levels deep.");
});
