import { expect, test } from "vitest";
import { parseAllYaml, parseYaml } from "../../src/platform/yaml-file.ts";

const errorsOf = (document) => document.errors.map(({ message, pos }) => [message, pos[0]]);

test.each([
  ["nesting past the parser's stack", `a:\n${"- ".repeat(10_000)}x\nb: c`, "It is nested too deeply", 0],
  ["nesting past the limit", "[".repeat(201) + "]".repeat(201), "It is nested too deeply", 200],
  ["an alias inside its anchor", "a: &x [*x]", "An alias is inside its own anchor", 7],
  ["a key that is a map", "a: {{b}}", "A key is a map or a list", 4],
  ["a key given twice", "a: {b: 1, b: 2}", "Map keys must be unique", 10],
])("%s is an error with a place", (_, text, message, offset) => {
  expect(errorsOf(parseYaml(text, {}))).toEqual([[message, offset]]);
  expect(parseAllYaml(text, {}).flatMap(errorsOf)).toEqual([[message, offset]]);
});

test("an anchor may be used again, and a map may merge twice", () => {
  const document = parseYaml("a: &x [&x {k: 1}, *x]\nb: {<<: *x, <<: {l: 2}}", { merge: true });
  expect([document.errors, document.toJS().b]).toEqual([[], { k: 1, l: 2 }]);
});
