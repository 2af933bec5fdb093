import fc from "fast-check";
import { parse } from "lossless-json";
import { expect, test } from "vitest";
import { byCodePoint, canonicalJson, hashJson } from "../../src/core/canonical-json.ts";

test("keys are sorted as strings, by code point, with no spaces", () => {
  const value = { b: [1, { z: null, a: true }], 10: 0, 9: 0, "😀": 0, "\uff5e": 0, absent: undefined };
  expect(canonicalJson(value)).toBe('{"10":0,"9":0,"b":[1,{"a":true,"z":null}],"\\uff5e":0,"\\ud83d\\ude00":0}');
});

test("what is not printable ASCII is escaped", () => {
  expect(canonicalJson('é\n\u0001\u007f"/')).toBe('"\\u00e9\\n\\u0001\\u007f\\"/"');
});

test("numbers stay as they were written", () => {
  const text = "[1.0,1e3,-0,12345678901234567890.10]";
  expect(canonicalJson(parse(text))).toBe(text);
});

test("any JSON reads back the same, and hashes the same in any key order", () => {
  const property = fc.property(fc.dictionary(fc.string({ unit: "binary" }), fc.jsonValue()), (value) => {
    expect(JSON.parse(canonicalJson(value))).toEqual(JSON.parse(JSON.stringify(value)));
    expect(hashJson(Object.fromEntries(Object.entries(value).reverse()))).toBe(hashJson(value));
  });
  fc.assert(property);
});

test("strings sort as their UTF-8 bytes do", () => {
  const text = fc.string({ unit: fc.constantFrom("a", "é", "\uff5e", "😀", "😁", "𐀀"), maxLength: 3 });
  fc.assert(
    fc.property(text, text, (a, b) => Math.sign(byCodePoint(a, b)) === Buffer.compare(Buffer.from(a), Buffer.from(b))),
  );
});
