import { expect, test } from "vitest";
import { Failure } from "../../../../src/core/failure.ts";
import { Pace } from "../../../../src/node/agent/daemon/pace.ts";

const answered = (cursor) => ({ reply: { cursor } });
const failed = (retryAfterMs) => ({ failure: new Failure("HUB_UNAVAILABLE", "Away.", { retryAfterMs }) });

test("a hub that holds the poll is asked again at once", () => {
  const pace = new Pace(() => 1);
  expect(pace.pauseMs(answered("a"), 5, 30)).toBe(0);
  expect(pace.poll(0, 30)).toEqual({ wait_s: 30, cursor: "a" });
  expect(pace.pauseMs(answered("a"), 30_000, 30)).toBe(0);
  expect(pace.pauseMs(answered("b"), 5, 30)).toBe(0);
});

test("polls that a restless stack keeps breaking off still end a round within the interval", () => {
  const pace = new Pace(() => 1);
  pace.pauseMs(answered("a"), 0, 30);
  expect([0, 10_000, 29_000, 31_000].map((nowMs) => pace.poll(nowMs, 30).wait_s)).toEqual([30, 20, 1, 0]);
  expect(pace.pauseMs(answered("a"), 31_000, 30)).toBe(0);
  expect(pace.poll(31_000, 30).wait_s).toBe(30);
});

test("a server that answers at once is asked at a jittered interval", () => {
  const pauses = [0, 1].map((random) => new Pace(() => random).pauseMs(answered(undefined), 5, 30));
  expect(pauses).toEqual([22_500, 37_500]);
});

test.each([failed(), answered("same")])("rounds that bring nothing back off up to the interval", (round) => {
  const pace = new Pace(() => 1);
  pace.pauseMs(answered("same"), 5, 30);
  const pauses = Array.from({ length: 7 }, () => pace.pauseMs(round, 5, 30) / 1000);
  expect(pauses).toEqual([1, 2, 4, 8, 16, 30, 30]);
});

test("Retry-After is waited out", () => {
  expect(new Pace(() => 0).pauseMs(failed(120_000), 5, 30)).toBeGreaterThan(120_000);
});

test("a server whose cursor changes with every reply is not hammered", () => {
  const pace = new Pace(() => 1);
  let checkins = 0;
  for (let nowMs = 0; nowMs < 60_000; checkins++) nowMs += pace.throttleMs(nowMs) + 1;
  expect(checkins).toBeLessThan(200);
});

test("while many stacks are being deployed, no news waits long for its check-in", () => {
  const pace = new Pace(() => 1);
  for (let nowMs = 0; nowMs < 60_000; ) {
    const waitMs = pace.throttleMs(nowMs);
    expect(waitMs).toBeLessThan(500);
    nowMs += waitMs + 100;
  }
});
