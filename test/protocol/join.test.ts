import { expect, test } from "vitest";
import { decodeJoin, encodeJoin } from "../../src/protocol/join.ts";
import { join } from "./sample-join.ts";

const text = encodeJoin(join);

test.each<[string, string | Uint8Array]>([
  ["as printed", text],
  ["with a BOM, CRLF, spaces and blank lines", Buffer.from(`\uFEFF\r\n  ${text}  \r\n\r\n`)],
  ["wrapped by a terminal", text.replace(/.{60}/g, "$&\n")],
  ["in quotes", `'${text}'`],
  ["saved as UTF-16", Buffer.from(`\uFEFF${text}\r\n`, "utf16le")],
  ["inside the JSON of node add", JSON.stringify({ join: text }, null, 2)],
])("a join string is read %s", (_, input) => {
  expect(decodeJoin(input)).toEqual(join);
});

test("a paste that was cut anywhere is named as cut", () => {
  for (let end = "tugd1.".length; end < text.length; end++) {
    expect(() => decodeJoin(text.slice(0, end))).toThrow(/cut short/);
  }
});

test("a join string from a newer version asks for an upgrade", () => {
  expect(() => decodeJoin(text.replace("tugd1", "tugd2"))).toThrow(/newer tugd/);
});

test("an input too long to be a join string is refused unread", () => {
  expect(() => decodeJoin("tugd1.".repeat(1_000_000))).toThrow(/too long/);
});
