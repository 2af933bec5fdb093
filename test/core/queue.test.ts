import { setImmediate as settle } from "node:timers/promises";
import { expect, test } from "vitest";
import { createQueue } from "../../src/core/queue.ts";

test("work runs in order and no wider than the queue, whether or not it fails", async () => {
  const queue = createQueue(() => 2);
  const begun = [];
  const works = [1, 2, 3, 4].map((name) =>
    queue(() => new Promise((resolve, reject) => begun.push({ name, resolve, reject }))).catch(() => "failed"),
  );
  await settle();
  expect(begun.map(({ name }) => name)).toEqual([1, 2]);
  begun[0].reject(new Error());
  await settle();
  expect(begun.map(({ name }) => name)).toEqual([1, 2, 3]);
  expect(await works[0]).toBe("failed");
});

test("one who gives up waiting takes no place, and leaving twice frees only one", async () => {
  const queue = createQueue();
  const leave = await queue.enter();
  const patience = new AbortController();
  const impatient = queue.enter(patience.signal);
  const entered = [];
  for (const name of ["second", "third"]) void queue.enter().then(() => entered.push(name));
  patience.abort(new Error("too long"));
  await expect(impatient).rejects.toThrow("too long");
  leave();
  leave();
  await settle();
  expect(entered).toEqual(["second"]);
});
