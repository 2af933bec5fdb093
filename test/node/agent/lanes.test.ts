import { setImmediate as settle } from "node:timers/promises";
import { expect, test } from "vitest";
import { createLanes } from "../../../src/node/agent/lanes.ts";

test("deploys are bounded, and a full lane of them holds up no heartbeat", async () => {
  const inLane = createLanes(() => 2);
  const finishers = [];
  for (let count = 0; count < 3; count++) inLane({ deploys: true }, () => new Promise((done) => finishers.push(done)));
  expect(await inLane({ deploys: false }, async () => "heartbeat")).toBe("heartbeat");
  await settle();
  expect(finishers).toHaveLength(2);
  finishers[0]();
  await settle();
  expect(finishers).toHaveLength(3);
});
