import { format, inspect } from "node:util";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Redactor } from "../../src/core/redactor.ts";
import { Secret } from "../../src/core/secret.ts";

const VALUE = "Zq7 p@ss/\"w\\$rd<é>&'😀+Xk9";

function redact(text, ...values) {
  const redactor = new Redactor();
  redactor.add(...values.map((value) => new Secret(value)));
  return redactor.redact(text);
}

test.each([
  ["as it is", VALUE],
  ["in JSON", JSON.stringify(VALUE).slice(1, -1)],
  ["in JSON within JSON", JSON.stringify(JSON.stringify(VALUE).slice(1, -1)).slice(1, -1)],
  ["in Go's JSON", String.raw`Zq7 p@ss/\"w\\$rd\u003c${"é"}\u003e\u0026'${"😀"}+Xk9`],
  ["in Python's JSON", String.raw`Zq7 p@ss/\"w\\$rd<\u00e9>&'\ud83d\ude00+Xk9`],
  ["in PHP's JSON", String.raw`Zq7 p@ss\/\"w\\$rd<\u00e9>&'\ud83d\ude00+Xk9`],
  ["in a URL", encodeURIComponent(VALUE)],
  ["in a URL's path", encodeURI(VALUE)],
  ["in a form", new URLSearchParams({ v: VALUE }).toString().slice(2)],
  ["in Go's query", "Zq7+p%40ss%2F%22w%5C%24rd%3C%C3%A9%3E%26%27%F0%9F%98%80%2BXk9"],
  ["in base64", Buffer.from(VALUE).toString("base64")],
  ["in base64url", Buffer.from(VALUE).toString("base64url")],
  ["in .env", "Zq7 p@ss/\\\"w\\\\\\$rd<é>&'😀+Xk9"],
  ["in Compose's output", "Zq7 p@ss/\"w\\$$rd<é>&'😀+Xk9"],
])("a secret is masked %s", (_, spelling) => {
  expect(redact(`before ${spelling} after`, VALUE)).toBe("before [redacted] after");
});

test("a secret is masked at any offset in longer base64, such as a Basic header", () => {
  const property = fc.property(fc.stringMatching(/^[!-~]{8,40}$/), fc.string(), fc.string(), (value, user, rest) => {
    const masked = redact(Buffer.from(`${user}${value}${rest}`).toString("base64"), value);
    const left = masked.replaceAll("[redacted]", "").length;
    expect(left).toBeLessThanOrEqual(Math.ceil(((user.length + rest.length) * 4) / 3) + 5);
  });
  fc.assert(property);
});

test("a secret of many lines is masked line by line, whatever a log puts before each", () => {
  const log = "app | first-line\napp |   second-line\r\n";
  expect(redact(log, "first-line\r\n  second-line\n")).toBe("app | [redacted]\napp |   [redacted]\r\n");
});

test("overlapping secrets do not show each other's ends", () => {
  expect(redact("<abcdefgh>", "abcdef", "cdefgh")).toBe("<[redacted]>");
});

test("a very short secret is masked as a word, and an empty one masks nothing", () => {
  expect(redact("pin=12 port 8123", "12", "", " ")).toBe("pin=[redacted] port 8123");
});

test("tokens that nobody registered are masked by their shape", () => {
  const text = `a eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJub2RlIn0.c2ln b hvs.${"A".repeat(24)} c tugd1.${"e".repeat(40)}.1234`;
  expect(redact(text)).toBe("a [redacted] b [redacted] c [redacted].1234");
});

test("no value survives, however odd", () => {
  const value = fc.string({ unit: "binary", minLength: 4 }).filter((text) => text.trim() !== "");
  fc.assert(fc.property(value, (secret) => /^\(?\[redacted\]\)?$/.test(redact(`(${secret})`, secret))));
});

test("a Secret shows its value only when it is revealed", () => {
  const secret = new Secret("hunter2");
  const shown = [
    `${secret}`,
    JSON.stringify({ secret }),
    inspect({ secret }, { showHidden: true }),
    format("%o", secret),
  ];
  expect(shown.join()).not.toContain("hunter2");
  expect(secret.reveal()).toBe("hunter2");
});

test("masks the pieces that a value is split into, but not its plain words", () => {
  const redactor = new Redactor();
  redactor.add("postgres://shop:hunter2x@db:5432/shop", "Pl4nted:Zebra9 Walrus5");
  expect(redactor.redact("postgres refused hunter2x for shop; no user Pl4nted; exec Walrus5 failed")).toBe(
    "postgres refused [redacted] for shop; no user [redacted]; exec [redacted] failed",
  );
});

test("a value that the end of the output cuts off is masked, wherever the cut falls", () => {
  const value = "Xk9wZq7pTb3mLr5vNc8dHj2é4";
  const redactor = new Redactor();
  redactor.add(value);
  for (let length = 4; length <= value.length; length++) {
    for (const end of ["", "\n", "\uFFFD"]) {
      expect(redactor.redactOutput(`pw=${value.slice(0, length)}${end}`)).toBe(`pw=[redacted]${end}`);
    }
  }
  expect(redactor.redactOutput(`pw=${value.slice(0, 8)}\nstarting again`)).toBe("pw=[redacted]\nstarting again");
  expect(redactor.redact(`pw=${value.slice(0, 22)}starting again`)).toBe("pw=[redacted]starting again");
});

test("a name that a value merely starts with stays readable", () => {
  expect(redact("shop", "shop-password")).toBe("shop");
  expect(redact("https://api.example.com", "https://api.other.org/hooks/T0K3Nabcdef")).toBe("https://api.example.com");
});
