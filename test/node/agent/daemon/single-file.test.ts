import { expect, test } from "vitest";
import { singleFile } from "../../../../src/node/agent/daemon/single-file.ts";
import { manualClock } from "./clock.ts";

function setUp(count) {
  const clock = manualClock();
  const inFile = singleFile(clock);
  const sending = [];
  const send = () => new Promise((resolve, reject) => sending.push({ resolve, reject }));
  return { clock, sending, results: Promise.allSettled(Array.from({ length: count }, () => inFile(send))) };
}

test("each heartbeat goes when the one before it has ended, well or badly", async () => {
  const { clock, sending, results } = setUp(3);
  for (const [at, end] of ["resolve", "reject", "resolve"].entries()) {
    await clock.pass(0);
    expect(sending).toHaveLength(at + 1);
    sending[at][end](at);
  }
  expect(await results).toMatchObject([{ value: 0 }, { reason: 1 }, { value: 2 }]);
});

test("a hub that does not answer holds up no heartbeat for more than a second", async () => {
  const { clock, sending } = setUp(5);
  await clock.pass(1000);
  expect(sending).toHaveLength(5);
});
