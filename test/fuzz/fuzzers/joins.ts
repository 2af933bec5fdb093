import assert from "node:assert/strict";
import fc from "fast-check";
import { isFailure } from "../../../src/core/failure.ts";
import { decodeJoin, encodeJoin } from "../../../src/protocol/join.ts";
import { join } from "../../protocol/sample-join.ts";
import type { Fuzzer } from "../fuzzer.ts";
import { expand, type Text } from "../texts.ts";

const sent = encodeJoin(join);

function decode(input) {
  try {
    return decodeJoin(input);
  } catch (error) {
    if (isFailure(error)) assert.doesNotMatch(String(error), /the-grant|the-token|eyJ/);
    throw error;
  }
}

const pasted: Fuzzer<{ text: Text } | { bytes: number[] }> = {
  name: "any input gives the join that was sent, or a named error that shows no credential",
  codes: ["INPUT_INVALID"],
  runs: 400,
  inputs: fc.oneof(
    fc
      .tuple(fc.nat(sent.length), fc.nat(5), fc.string({ unit: "binary" }))
      .map(([at, cut, added]) => ({ text: [sent.slice(0, at), added, sent.slice(at + cut)] })),
    fc.record({ bytes: fc.array(fc.nat(255)) }),
  ),
  extremes: {
    "6 MB of beginnings": { text: [["tugd1.", 1_000_000]] },
    "a payload of the largest size": { text: ["tugd1.", ["A", 262_000]] },
  },
  check: ({ text, bytes }) => assert.deepEqual(decode(text ? expand(text) : Uint8Array.from(bytes)), join),
};

const whole: Fuzzer<[string, unknown]> = {
  name: "a whole join string with any content is usable or refused by name",
  codes: ["INPUT_INVALID"],
  runs: 150,
  inputs: fc.tuple(fc.constantFrom(...Object.keys(join)), fc.jsonValue()),
  check: ([key, value]) => assert.match(decode(encodeJoin({ ...join, [key]: value })).node_id, /^[A-Za-z0-9][\w.-]*$/),
};

export const joins = [pasted, whole];
