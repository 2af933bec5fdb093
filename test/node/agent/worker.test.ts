import { expect, test } from "vitest";
import { StackWorker } from "../../../src/node/agent/worker.ts";
import { noSpec } from "../../../src/node/stack/spec.ts";
import { manualClock } from "./daemon/clock.ts";

const spec = (generation) => ({ ...noSpec("shop", true), origin: "hub", generation, revision: { sha: "a" } });

function setUp(first) {
  const clock = manualClock();
  const passes = [];
  const worker = new StackWorker(first, clock, (pass) => new Promise((end) => passes.push({ ...pass, end })));
  const give = (next, view?) => {
    worker.assign(next);
    worker.request({ polled: true, view });
  };
  give(first, "first view");
  return { clock, passes, worker, give };
}

test("only a newer spec supersedes a deploy, and only the latest of those is carried out", async () => {
  const { clock, passes, give } = setUp(spec(1));
  for (const next of [spec(1), noSpec("shop", true), { ...spec(9), fresh: false }]) give(next);
  expect(passes[0].supersede.aborted).toBe(false);
  give(spec(2));
  give(spec(3));
  expect(passes[0].supersede.aborted).toBe(true);
  passes[0].end();
  await clock.pass(0);
  expect(passes.map(({ spec }) => spec.generation)).toEqual([1, 3]);
});

test("what was observed during a pass is not used for the next", async () => {
  const { clock, passes, give } = setUp(spec(1));
  give(spec(1), "second view");
  passes[0].end();
  await clock.pass(0);
  expect(passes.map(({ view }) => view)).toEqual(["first view", undefined]);
});

test("a stack comes back when something is due, with no check-in", async () => {
  const { clock, passes, worker } = setUp(spec(1));
  passes[0].end();
  worker.wake(5000);
  await clock.pass(4000);
  expect(passes).toHaveLength(1);
  await clock.pass(1000);
  expect(passes[1].polled).toBe(false);
});

test("a burst of events makes one pass", async () => {
  const { clock, passes, worker } = setUp(spec(1));
  passes[0].end();
  for (let count = 0; count < 100; count++) worker.wake();
  await clock.pass(1000);
  passes[1].end();
  await clock.pass(5000);
  expect(passes).toHaveLength(2);
});
