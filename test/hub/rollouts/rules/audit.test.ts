import fc from "fast-check";
import { expect, test } from "vitest";
import { replay } from "../../../../src/hub/rollouts/rules/audit.ts";
import { ORIGIN, seal } from "../../../../src/protocol/rollouts/operation.ts";
import { authority, runtime } from "./model.ts";

const hub = authority();
hub.certifyAll();
hub.lead();
const { log } = hub;
const problemOf = (appends, head = hub.head()) => replay("op", appends, head).problem;

test("an untouched log passes, but not as another operation's", () => {
  expect(problemOf(log)).toBeUndefined();
  expect(replay("other", log, hub.head()).problem).toMatch(/not the commit of other/);
});

test.each(log.map(({ sequence }) => sequence))("names append %i when it is missing", (sequence) => {
  expect(problemOf(log.filter((append) => append.sequence !== sequence))).toBe(`append ${sequence} is missing`);
});

test("names the append in which any one character was altered", () => {
  fc.assert(
    fc.property(fc.nat(log.length - 1), fc.constantFrom("entry", "digest"), fc.nat(), (at, field, place) => {
      const text = [...log[at][field]];
      text[place % text.length] = "~";
      expect(problemOf(log.with(at, { ...log[at], [field]: text.join("") }))).toBe(`append ${at + 1} was altered`);
    }),
  );
});

test.each([
  ["a swapped receipt", (entries) => Object.assign(entries[2].receipt, { runtime_id: runtime(9) }), /of the receipts/],
  ["a dropped receipt", (entries) => entries.splice(4, 1), /no receipt from w/],
  ["another round", (entries) => Object.assign(entries[1], { term: 7 }), /anchor of the present round/],
  ["another topology", (entries) => Object.assign(entries[0].topology, { stack: "x" }), /anchor of the commit/],
  ["a second clearance", (entries) => entries.push(entries[5]), /already cleared/],
])("finds %s by its anchors, even when every digest was made anew", (_, forge, problem) => {
  const entries = log.map(({ entry }) => JSON.parse(entry));
  forge(entries);
  const forged = [];
  for (const entry of entries) forged.push(seal(forged.at(-1) ?? ORIGIN, entry));
  expect(problemOf(forged, forged.at(-1))).toMatch(problem);
});
