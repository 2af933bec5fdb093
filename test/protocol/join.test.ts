import fc from "fast-check";
import { expect, test } from "vitest";
import { Failure } from "../../src/core/failure.ts";
import { decodeJoin, encodeJoin } from "../../src/protocol/join.ts";

const join = {
  node_id: "007",
  env_id: "prod",
  production: true,
  hub: { url: "https://hub.invalid:8770", ca: "-----BEGIN CERTIFICATE-----\nabc\n" },
  vault: { mount: "jwt-tenancy" },
  grant: "the-grant",
  placement: { coordinator_url: "https://hub.invalid:8770/envs/prod", token: "the-token" },
};
const text = encodeJoin(join);

function attempt(input: Uint8Array | string) {
  try {
    return decodeJoin(input);
  } catch (error) {
    expect(error).toBeInstanceOf(Failure);
    expect(error).toMatchObject({ code: "INPUT_INVALID" });
    expect(String(error)).not.toMatch(/the-grant|the-token|eyJ/);
    return undefined;
  }
}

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

test("any input gives the join that was sent, or a named error that shows no credential", () => {
  const altered = fc
    .tuple(fc.nat(text.length), fc.nat(5), fc.string({ unit: "binary" }))
    .map(([at, cut, added]) => text.slice(0, at) + added + text.slice(at + cut));
  fc.assert(
    fc.property(fc.oneof(altered, fc.uint8Array()), (input) => void expect(attempt(input) ?? join).toEqual(join)),
    { numRuns: 2000 },
  );
  expect(attempt("tugd1.".repeat(1_000_000))).toBeUndefined();
});

test("a whole join string with any content is usable or refused by name", () => {
  fc.assert(
    fc.property(fc.constantFrom(...Object.keys(join)), fc.jsonValue(), (key, value) => {
      const read = attempt(encodeJoin({ ...join, [key]: value }));
      expect(read?.node_id ?? "refused").toMatch(/^[A-Za-z0-9][\w.-]*$/);
    }),
    { numRuns: 1000 },
  );
});
