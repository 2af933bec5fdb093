import { expect, test } from "vitest";
import { Failure } from "../../../src/core/failure.ts";
import { MAX_KEPT_REPORTS, Outbox } from "../../../src/node/agent/outbox.ts";
import { silentLog } from "../../../src/platform/log.ts";

const { signal } = new AbortController();
const report = (stack, detail) => ({ stack, detail, sha: null, result: "applied", containers: [], log_tail: "" });

function setUp() {
  const hub = {
    taken: [],
    failureFor: (_report) => undefined,
    async call(_contract, { body: sent }) {
      const code = hub.failureFor(sent);
      if (code) throw new Failure(code, "No.");
      hub.taken.push(sent.detail);
    },
  };
  return { hub, outbox: new Outbox({ state: { outbox: [] } }, { log: silentLog, clock: { now: () => 1000 } }) };
}

test("kept reports arrive once and in order, however many stacks flush at a time", async () => {
  const { hub, outbox } = setUp();
  const flushes = ["1", "2", "3"].map((detail) => {
    outbox.keep(report("shop", detail));
    return outbox.flush(hub, signal);
  });
  await Promise.all(flushes);
  expect(hub.taken).toEqual(["1", "2", "3"]);
});

test("a heartbeat is never replayed, and never overtakes a kept report", async () => {
  const { hub, outbox } = setUp();
  hub.failureFor = () => "HUB_UNAVAILABLE";
  await outbox.sendNow(hub, report("shop", "lost"), signal);
  outbox.keep(report("shop", "deployed"));
  expect(await outbox.flush(hub, signal)).toMatchObject({ code: "HUB_UNAVAILABLE" });
  hub.failureFor = () => undefined;
  await outbox.sendNow(hub, report("shop", "early"), signal);
  await outbox.flush(hub, signal);
  expect(hub.taken).toEqual(["deployed"]);
});

test("a stack that flaps during an outage pushes out only its own older reports", async () => {
  const { hub, outbox } = setUp();
  outbox.keep(report("calm", "only"));
  for (let count = 1; count <= 500; count++) outbox.keep(report("flaps", String(count)));
  await outbox.flush(hub, signal);
  expect(hub.taken).toHaveLength(MAX_KEPT_REPORTS);
  expect([hub.taken[0], hub.taken.at(-1)]).toEqual(["only", "500"]);
});

test.each(["HUB_REFUSED", "HUB_UNAVAILABLE"])("a report that always gets %s does not block the rest", async (code) => {
  const { hub, outbox } = setUp();
  hub.failureFor = ({ detail }) => (detail === "poison" ? code : undefined);
  outbox.keep(report("shop", "poison"));
  outbox.keep(report("shop", "next"));
  for (let ticks = 0; ticks < 200; ticks++) await outbox.flush(hub, signal);
  expect(hub.taken).toEqual(["next"]);
});
