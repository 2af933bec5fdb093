import { expect, test } from "vitest";
import { beginCommand, hasPrinted, print, redactor } from "../../src/cli/command.ts";

test("a command knows nothing of the one before it, so it cannot mask a secret by luck", () => {
  redactor.add("an-earlier-secret");
  print({}, null, "");
  expect([redactor.redact("an-earlier-secret"), hasPrinted()]).toEqual(["[redacted]", true]);
  beginCommand();
  expect([redactor.redact("an-earlier-secret"), hasPrinted()]).toEqual(["an-earlier-secret", false]);
});
