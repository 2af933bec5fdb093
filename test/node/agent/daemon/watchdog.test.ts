import { expect, test, vi } from "vitest";
import { Watchdog } from "../../../../src/node/agent/daemon/pace.ts";
import { manualClock } from "./clock.ts";

test("the watchdog is fed only while the loop makes progress", async () => {
  const clock = manualClock();
  const supervisor = { feedEveryMs: 1000, feed: vi.fn() };
  const watchdog = new Watchdog(clock);
  watchdog.expectProgressWithin(2500);
  watchdog.feed(supervisor, new AbortController().signal);
  await clock.pass(10_000);
  expect(supervisor.feed).toHaveBeenCalledTimes(3);
  watchdog.expectProgressWithin(2500);
  await clock.pass(1000);
  expect(supervisor.feed).toHaveBeenCalledTimes(4);
});
