import fc from "fast-check";
import { expect, test } from "vitest";
import { decodeText } from "../../src/core/decode.ts";
import { backoffMs, formatAge, parseDurationMs } from "../../src/core/duration.ts";
import { Failure, toFailure } from "../../src/core/failure.ts";
import { normaliseStackName } from "../../src/core/names.ts";
import { nearest, printable, tail } from "../../src/core/text.ts";

test("text decodes the same from UTF-8 and either UTF-16", () => {
  const little = Buffer.from("\ufeffé\r\nb\r", "utf16le");
  const forms = [Buffer.from("\ufeffé\r\nb\r"), little, Buffer.from(little).swap16()];
  expect(forms.map(decodeText)).toEqual(["é\nb\n", "é\nb\n", "é\nb\n"]);
});

test("text cannot steer a terminal", () => {
  expect(printable("a\u001b[2J\r\u009b\u202eb\n\té")).toBe("a\\u001b[2J\\u000d\\u009b\\u202eb\n\té");
});

test("a tail fits its size, is the end of the text and starts at a line", () => {
  expect(tail("one\ntwo\nthree\n", 8)).toBe("three\n");
  const text = fc.string({ unit: fc.constantFrom("a", "\n", "é", "😀") });
  fc.assert(
    fc.property(
      text,
      fc.nat(20),
      (all, max) => all.endsWith(tail(all, max)) && Buffer.byteLength(tail(all, max)) <= max,
    ),
  );
});

test("the nearest word is the one with the fewest edits", () => {
  expect(nearest("NodeId", ["env_id", "node_id", "hub"])).toBe("node_id");
  expect(nearest("x", [])).toBeUndefined();
});

test("a folder's name becomes the project name that Compose would give", () => {
  expect(["My Shop.v2", "_-über_app-"].map(normaliseStackName)).toEqual(["myshopv2", "ber_app-"]);
});

test("durations are read in any unit, and anything else is a usage error", () => {
  expect(["90", "1.5s", "1h30m", "250ms", "2d"].map(parseDurationMs)).toEqual([
    90_000, 1500, 5_400_000, 250, 172_800_000,
  ]);
  for (const text of ["", "m", "-1s", "5 minutes", "1h30"])
    expect(() => parseDurationMs(text)).toThrow(/not a duration/);
});

test("an age is shown in its largest whole unit", () => {
  expect([-5, 999, 61_000, 7_200_000, 200_000_000].map(formatAge)).toEqual(["0s", "0s", "1m", "2h", "2d"]);
});

test("backing off doubles up to its cap, with jitter", () => {
  const waits = (random) =>
    [1, 2, 3, 5000].map((attempt) => backoffMs(attempt, { firstMs: 100, capMs: 300 }, () => random));
  expect([waits(1), waits(0)]).toEqual([
    [100, 200, 300, 300],
    [50, 100, 150, 150],
  ]);
});

test.each([
  [Object.assign(new Error("no space"), { code: "ENOSPC" }), "DISK_FULL"],
  [Object.assign(new Error("read-only"), { code: "EROFS" }), "DISK_READ_ONLY"],
  [Object.assign(new Error("denied"), { code: "EACCES" }), "FILE_ACCESS"],
  [AbortSignal.abort().reason, "INTERRUPTED"],
  [new Failure("UNHEALTHY", "It is."), "UNHEALTHY"],
  [null, "INTERNAL"],
])("whatever is thrown gets a name: %s", (error, code) => {
  expect(toFailure(error).code).toBe(code);
});
