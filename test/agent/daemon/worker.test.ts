import { expect, test } from "vitest";
import { StackWorker } from "../../../src/agent/daemon/worker.ts";
import { manualClock } from "./clock.ts";

const assigned = (order) => ({ stack: "shop", order, directed: true, deploys: false });
const apply = (generation) => assigned({ kind: "apply", target: { sha: "a", generation } });

function setUp(first) {
  const clock = manualClock();
  const turns = [];
  const worker = new StackWorker(first, clock, (turn) => new Promise((end) => turns.push({ ...turn, end })));
  worker.assign(first);
  return { clock, turns, worker };
}

test("only a newer order supersedes a deploy, and only the latest of those is carried out", async () => {
  const { clock, turns, worker } = setUp(apply(1));
  worker.assign(apply(1));
  worker.assign(assigned({ kind: "keep" }));
  expect(turns[0].supersede.aborted).toBe(false);
  worker.assign(apply(2));
  worker.assign(apply(3));
  expect(turns[0].supersede.aborted).toBe(true);
  turns[0].end({ result: "waiting" });
  await clock.pass(0);
  expect(turns.map(({ assignment }) => assignment.order.target.generation)).toEqual([1, 3]);
});

test("a stack comes back when something is due, with no check-in", async () => {
  const { clock, turns } = setUp(apply(1));
  turns[0].end({ result: "waiting", dueInMs: 5000 });
  await clock.pass(4000);
  expect(turns).toHaveLength(1);
  await clock.pass(1000);
  expect(turns[1].polled).toBe(false);
});

test("a burst of events makes one turn, which does not repeat a down", async () => {
  const { clock, turns, worker } = setUp(assigned({ kind: "down", purgeVolumes: true }));
  turns[0].end({ result: "down" });
  for (let count = 0; count < 100; count++) worker.wake();
  await clock.pass(1000);
  turns[1].end({ result: "idle" });
  await clock.pass(5000);
  expect(turns.map(({ assignment }) => assignment.order.kind)).toEqual(["down", "keep"]);
});
