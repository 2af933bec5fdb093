import { expect, test } from "vitest";
import { StackWorker } from "../../../../src/node/agent/daemon/worker.ts";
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

test("news of other stacks gives a kept one no turn until it has rested, unless its own order differs", async () => {
  const keep = (frozen = false) => assigned({ kind: "keep", frozen });
  const { clock, turns, worker } = setUp(keep());
  const turnsAfter = async (ms, assignment) => {
    turns.at(-1).end({ result: "applied" });
    await clock.pass(ms);
    worker.assign(assignment, 15_000);
    return turns.length;
  };
  expect([await turnsAfter(10_000, keep()), await turnsAfter(5000, keep())]).toEqual([1, 2]);
  expect([await turnsAfter(0, keep(true)), await turnsAfter(0, { ...keep(true), seat: {} })]).toEqual([3, 4]);
  expect([await turnsAfter(0, apply(1)), await turnsAfter(0, apply(1))]).toEqual([5, 6]);
});
