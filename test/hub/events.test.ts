import { expect, test } from "vitest";
import { pruneEvents } from "../../src/hub/fleet/events.ts";
import { flushPresence, noteOffline } from "../../src/hub/nodes/presence.ts";
import type { NewEvent } from "../../src/hub/store/event-log.ts";
import { addNode, bundleOf, publish } from "./fleet.ts";
import { onBothDatabases, type TestHub } from "./harness.ts";

const told = (nodeId: string, more: Partial<NewEvent> = {}): NewEvent => ({
  ...{ actor: `node:${nodeId}`, nodeId, envId: "default", stack: "shop" },
  ...{ kind: "stack.applied", generation: 1, detail: "", ...more },
});
const names = (count: number) => Array.from({ length: count }, (_, at) => `n${at}`);
const log = ({ hub }: TestHub, ...events: NewEvent[]) =>
  hub.write([], async (tx) => {
    for (const event of events) tx.event(event);
  });
const read = async (hub: TestHub, query = "") => (await hub.ok("GET", `/v1/events?${query}`)).events;
const lines = async (hub: TestHub, query = "env=default") =>
  (await read(hub, query)).map(({ kind, node_id, count }) => `${kind} ${node_id}${count > 1 ? ` x${count}` : ""}`);
const presence = async (hub: TestHub) => (await lines(hub)).filter((line) => /^node\.o/.test(line));

/** Lets time pass on hubs that go on looking for silent nodes. */
async function pass(seconds: number, ...hubs: TestHub[]) {
  for (let left = seconds; left > 0; left -= 20) {
    for (const hub of hubs) hub.advance(20_000);
    await Promise.all(hubs.map(({ hub }) => flushPresence(hub).then(() => noteOffline(hub))));
  }
}

onBothDatabases("the event log", (open, dialect) => {
  test("the nodes' answers to a publish are one line, with its failures apart, and each node keeps its own", async () => {
    const hub = await open();
    const nodes = [];
    for (const name of names(8)) nodes.push(await addNode(hub, name));
    await publish(hub, await bundleOf("1"));
    for (const node of nodes.slice(0, 5)) await node.tick();
    const shop = async (query = "") => (await lines(hub, `stack=shop&${query}`)).filter((line) => / n\d/.test(line));
    expect(await shop()).toEqual(names(5).map((name) => `stack.applied ${name}`));

    await nodes[5].tick();
    await nodes[6].fail();
    await nodes[7].tick();
    expect(await shop()).toEqual(["stack.applied n0 x7", "stack.failed n6"]);
    expect(await shop("node=n7")).toEqual(["stack.applied n7"]);
    expect(await shop("actor=node:n7")).toEqual(["stack.applied n7"]);
    expect(await shop("all=true")).toHaveLength(8);
    expect(await shop("after=0")).toHaveLength(8);
  });

  test("another change, another code or a later hour is a line of its own", async () => {
    const hub = await open();
    const failed = (code: string) => names(6).map((name) => told(name, { kind: "stack.failed", code }));
    await log(hub, ...failed("UNHEALTHY"), ...failed("PULL_FAILED"), ...names(6).map((name) => told(name)));
    await log(hub, told("next", { generation: 2 }));
    hub.advance(3_600_000);
    await log(hub, told("later"));
    expect(await lines(hub)).toEqual([
      ...["stack.failed n0 x6", "stack.failed n0 x6", "stack.applied n0 x6"],
      ...["stack.applied next", "stack.applied later"],
    ]);
  });

  test("publishes to 600 nodes push nothing else out of a small log, and keep their counts", async () => {
    const hub = await open({ limits: { events: 20 } });
    await log(hub, told("n1", { kind: "stack.unhealthy" }));
    for (const generation of [1, 2]) await log(hub, ...names(600).map((name) => told(name, { generation })));
    await pruneEvents(hub.hub);
    expect(await lines(hub)).toEqual(["stack.unhealthy n1", "stack.applied n0 x600", "stack.applied n0 x600"]);
    expect((await read(hub, "all=true&limit=1000")).length).toBeLessThan(40);
  });

  test("a level means that and worse", async () => {
    const hub = await open();
    await log(hub, told("a"), told("b", { kind: "stack.healed" }), told("c", { kind: "stack.failed" }));
    expect(await lines(hub, "level=warn")).toEqual(["stack.healed b", "stack.failed c"]);
    expect(await lines(hub, "level=error")).toEqual(["stack.failed c"]);
    expect((await hub.call("GET", "/v1/events?level=loud")).status).toBe(422);
  });

  test("a report that a node kept is listed when it happened, and a follower still gets it", async () => {
    const hub = await open();
    await log(hub, told("a"));
    const { cursor } = await hub.ok("GET", "/v1/events");
    await log(hub, told("b", { kind: "stack.healed", ageMs: 3_600_000 }), told("c", { ageMs: 300 }));
    expect(await lines(hub)).toEqual(["stack.healed b", "stack.applied a", "stack.applied c"]);
    expect(await lines(hub, `after=${cursor}`)).toEqual(["stack.healed b", "stack.applied c"]);
  });

  test("a clock that was a year ahead does not date later events", async () => {
    const hub = await open();
    hub.advance(365 * 86_400_000);
    await log(hub, told("a"));
    hub.setBack(365 * 86_400_000);
    await log(hub, ...names(6).map((name) => told(name)));
    const { now, events } = await hub.ok("GET", "/v1/events?env=default");
    expect(events.filter(({ at }) => at <= now)).toMatchObject([{ node_id: "n0", count: 6 }]);
  });

  test("a node that falls silent and comes back is logged once each, but not one that is slow or revoked", async () => {
    const hub = await open();
    const hubs = dialect === "postgres" ? [hub, await open(hub.same)] : [hub];
    const [silent, slow, revoked] = [await addNode(hub, "a"), await addNode(hub, "b"), await addNode(hub, "c")];
    await Promise.all([silent.checkin(), slow.checkin({ host: { interval_s: 3600 } }), revoked.checkin()]);
    await hub.ok("POST", "/v1/nodes/c/revoke");
    await pass(120, ...hubs);
    expect(await presence(hub)).toEqual([]);
    await pass(200, ...hubs);
    expect(await presence(hub)).toEqual(["node.offline a"]);

    await Promise.all([silent.checkin(), silent.checkin()]);
    await pass(40, ...hubs.toReversed());
    expect(await presence(hub)).toEqual(["node.offline a", "node.online a"]);
  });

  test("the time that the hub was stopped or asleep is not a node's silence", async () => {
    const first = await open();
    await (await addNode(first, "a")).checkin();
    await first.close();
    const hub = await open(first.same);
    await hub.hub.db
      .updateTable("presence")
      .set({ seen_at: Date.now() - 3_600_000 })
      .execute();
    await pass(120, hub);
    hub.advance(3_600_000);
    await pass(120, hub);
    expect(await presence(hub)).toEqual([]);
    await pass(100, hub);
    expect(await presence(hub)).toEqual(["node.offline a"]);
  });

  test.runIf(dialect === "postgres")("a follower of two hubs whose clocks differ gets all, in time order", async () => {
    const hub = await open();
    const ahead = await open(hub.same);
    ahead.advance(20_000);
    let { cursor } = await hub.ok("GET", "/v1/events");
    const writing = Promise.all(names(60).map((name, at) => log(at % 2 ? hub : ahead, told(name))));
    const seen = [];
    while (seen.length < 60) {
      const page = await hub.ok("GET", `/v1/events?after=${cursor}&wait_s=20`);
      seen.push(...page.events);
      cursor = page.cursor;
    }
    await writing;
    expect(seen.map(({ node_id }) => node_id).sort()).toEqual(names(60).sort());
    expect(seen.map(({ at }) => at)).toEqual(seen.map(({ at }) => at).sort());
    expect(await read(hub, "stack=shop")).toMatchObject([{ count: 60 }]);
  });
});
