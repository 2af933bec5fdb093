import { expect, test } from "vitest";
import { LogBuffer, MOST_KEPT } from "../../src/dashboard/streams/log-buffer.ts";
import { logTimeOf } from "../../src/protocol/tasks.ts";

const line = (ms: number, text = `line ${ms}`) => ({
  at: logTimeOf(ms),
  service: "web",
  container: "web-1",
  stream: "stdout" as const,
  text,
});

test("the logs of several nodes are read in time order", () => {
  const buffer = new LogBuffer();
  buffer.add("a", [line(1), line(3)]);
  buffer.add("b", [line(2)]);
  expect(buffer.read().map(({ node }) => node)).toEqual(["a", "b", "a"]);
});

test.each([
  ["many", 1, MOST_KEPT.lines],
  ["long", 10_000, MOST_KEPT.chars / 10_000],
])("of %s lines it keeps the last, also while nobody reads", (_, chars, kept) => {
  const buffer = new LogBuffer();
  const text = "x".repeat(chars);
  for (let ms = 1; ms <= 11_000; ms++) buffer.add("a", [line(ms, text)]);

  expect(buffer.seen - buffer.dropped).toBeLessThanOrEqual(2 * kept);
  expect(buffer.read()).toHaveLength(kept);
  expect(buffer.read().at(-1).at).toBe(logTimeOf(11_000));
});
