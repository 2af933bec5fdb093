import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Webhook } from "standardwebhooks";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { restoreBackup } from "../../../src/hub/backup/restore.ts";
import { createAuthority, issueServerCertificate } from "../../../src/hub/http/tls/own-certificate.ts";
import { isExpiring, watchCertificate } from "../../../src/hub/notify/warnings.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { describeWith, startPostgres, tempDir, until } from "../../lab/index.ts";
import { type Receiver, startReceiver } from "../../platform/notify/receivers.ts";
import { addNode, bundleOf, deployInTurn, publish } from "../fleet.ts";
import { type HubOptions, openTestHub, type TestHub } from "../harness.ts";

const DAY_MS = 86_400_000;

let receiver: Receiver;
const hubs: TestHub[] = [];
beforeEach(async () => {
  receiver = await startReceiver();
});
const closeAll = () => Promise.all([...hubs.splice(0).map((hub) => hub.close()), receiver.close()]);
afterEach(closeAll);

async function open(options: HubOptions = {}) {
  const hub = await openTestHub({ limits: { offline_after_s: 1e9 }, ...options });
  hubs.push(hub);
  return hub;
}

const addChannel = (hub: TestHub, more = {}) =>
  hub.ok("POST", "/v1/channels", { name: "ops", url: `${receiver.url}/hunter2`, ...more });
const channelOf = async (hub: TestHub) => (await hub.ok("GET", "/v1/channels")).channels[0];
const kinds = () => receiver.items().map(({ kind }) => kind);
const logged = async (hub: TestHub, pattern: RegExp) =>
  (await hub.ok("GET", "/v1/events?after=0")).events.map(({ kind }) => kind).filter((kind) => pattern.test(kind));

/** Lets the hubs' time run fast until the condition holds. */
function soon(condition: () => unknown) {
  return until(
    async () => {
      if (await condition()) return true;
      for (const hub of hubs) {
        hub.advance(3000);
        hub.hub.bus.deliver("notify");
      }
      return false;
    },
    { what: String(condition), timeoutMs: 30_000 },
  );
}

const goOffline = (hub: TestHub, ...nodeIds: string[]) =>
  hub.hub.write([], async (tx) => {
    for (const nodeId of nodeIds)
      tx.event({ actor: "hub", kind: "node.offline", envId: "default", nodeId, detail: "Silent." });
  });

test("a failed deploy is told with its reason and page, signed, and so is the deploy that mends it", async () => {
  const hub = await open();
  const node = await addNode(hub, "a");
  const { secret } = await addChannel(hub);
  await deployInTurn(hub, [node], "1");
  await publish(hub, await bundleOf("2"));
  await node.fail("web exited with 1");
  await soon(() => kinds().length > 0);
  await deployInTurn(hub, [node], "3");
  await soon(() => kinds().length > 1);

  expect(receiver.requests.map(({ body, headers }) => verified(secret, body, headers).data.items)).toMatchObject([
    [
      {
        title: "A deploy of shop failed on a in default",
        details: [expect.stringContaining("UNHEALTHY: web exited with 1")],
        link: `${hub.url}/#/stacks/default/shop`,
      },
    ],
    [{ kind: "stack.applied", ends: "stack.failed" }],
  ]);
});

test("a rollout that halts is told, and so is an operator's rollback", async () => {
  const hub = await open();
  const nodes = [await addNode(hub, "a"), await addNode(hub, "b")];
  await deployInTurn(hub, nodes, "1", "2");
  await addChannel(hub, { on: ["rollout.halted", "stack.rolled_back"] });
  await hub.ok("POST", "/v1/envs/default/stacks/shop/rollback", {});
  for (const node of nodes) await node.tick();
  await publish(hub, await bundleOf("3"), { waves: { sizes: "1,100%" } });
  await nodes[0].fail();
  await soon(() => kinds().length > 1);

  expect(
    receiver
      .items()
      .map(({ title }) => title)
      .sort(),
  ).toEqual(["A rollout of shop halted in default", "shop was rolled back in default"]);
});

test("a halted rollout recovers with the plain publish that mends the stack, not with the nodes' going back", async () => {
  const hub = await open();
  const nodes = [await addNode(hub, "a"), await addNode(hub, "b")];
  await deployInTurn(hub, nodes, "1");
  await addChannel(hub, { on: ["rollout.halted"] });
  await publish(hub, await bundleOf("2"), { waves: { sizes: "1,100%" } });
  await nodes[0].fail();
  await soon(() => kinds().length > 0);
  await nodes[0].tick();
  await soon(async () => (await logged(hub, /reverted/)).length > 0);
  const [{ sha }] = await deployInTurn(hub, nodes, "3");
  await soon(() => kinds().length > 1);

  expect(receiver.items()).toMatchObject([
    { kind: "rollout.halted" },
    { ends: "rollout.halted", details: [expect.stringContaining(sha.slice(0, 12))] },
  ]);
});

/** At the hub's time, which the tests move on. */
function verified(secret: string, body: string, headers) {
  const at = new Date(headers["webhook-timestamp"] * 1000);
  expect(headers["webhook-signature"]).toBe(new Webhook(secret).sign(headers["webhook-id"], at, body));
  return JSON.parse(body);
}

test("a channel that fails shows in the list, and gets its message after a restart", async () => {
  const first = await open();
  await addChannel(first);
  receiver.answer = { status: 503 };
  await goOffline(first, "a");
  await soon(async () => (await channelOf(first)).state === "failing");
  expect(await channelOf(first)).toMatchObject({ failure: { detail: "The server answered 503." }, sent_at: null });
  await goOffline(first, "b");
  await first.close();

  receiver.answer = { status: 204 };
  const second = await open(first.same);
  second.advance(3_600_000);
  await soon(() => receiver.items().some(({ nodes }) => nodes.includes("b")));

  const ofA = receiver.requests.filter(({ json }) => json.data.items[0].nodes.includes("a"));
  expect(ofA.length).toBeGreaterThan(1);
  expect(new Set(ofA.map(({ headers, body }) => headers["webhook-id"] + body)).size).toBe(1);
  expect((await channelOf(second)).state).toBe("ok");
  expect(await logged(second, /^channel/)).toEqual(["channel.added", "channel.failing", "channel.working"]);
});

test("a channel that never answers holds up neither another channel nor the hub's stop", async () => {
  const [hub, silent] = [await open(), await startReceiver()];
  silent.answer = null;
  await addChannel(hub, { name: "a-silent-one", url: silent.url });
  await addChannel(hub);
  await goOffline(hub, "a");
  await soon(() => kinds().length > 0 && silent.requests.length > 0);
  await hub.close();

  silent.answer = { status: 200 };
  const again = await open(hub.same);
  await soon(async () => (await channelOf(again)).state === "ok");
  expect(await logged(again, /failing/)).toEqual([]);
  await silent.close();
});

test("a URL is never shown or stored in the clear, and survives a new master key and a restore", async () => {
  const hub = await open();
  const { secret, ...added } = await addChannel(hub);
  receiver.answer = { status: 404 };
  const replies = [
    added,
    await hub.ok("POST", "/v1/channels/ops/test"),
    await hub.ok("GET", "/v1/channels"),
    await hub.ok("GET", "/v1/events"),
    (await hub.call("POST", "/v1/channels", { name: "ops", url: `${receiver.url}/hunter2` })).body,
    (await hub.call("POST", "/v1/channels", { name: `${receiver.url}/hunter2`, url: "ops" })).body,
    (await hub.call("POST", "/v1/channels", { name: "new", url: "gopher://hunter2" })).body,
  ];
  expect(replies.slice(-3).map(({ code }) => code)).toEqual(["CONFLICT", "INPUT_INVALID", "INPUT_INVALID"]);
  await hub.ok("POST", "/v1/master-key/rotate");
  const backup = join(tempDir({ backup: (await hub.call("POST", "/v1/backup", {})).bytes }), "backup");
  for (const text of [JSON.stringify(replies), readFileSync(backup, "latin1")])
    for (const hidden of ["hunter2", receiver.url, secret]) expect(text.includes(hidden), hidden).toBe(false);

  const dataDir = tempDir();
  await restoreBackup(backup, { dataDir }, systemClock, silentLog);
  const restored = await open({ dataDir });
  await restored.ok("POST", "/v1/restore/accept", {});
  receiver.answer = { status: 200 };
  expect(await restored.ok("POST", "/v1/channels/ops/test")).toMatchObject({ state: "ok" });
  const { body, headers, url } = receiver.requests.at(-1);
  expect([url, verified(secret, body, headers).type]).toEqual(["/hunter2", "channel.test"]);
});

test("a disk is full from 90%, and has room again from 85%", async () => {
  const hub = await open();
  const node = await addNode(hub, "a");
  const told = [];
  for (const disk_percent of [89, 90, 88, 95, undefined, 86, 85, 89]) {
    await node.checkin({ host: { usage: { disk_percent } } });
    told.push((await logged(hub, /disk/)).length);
  }
  expect(told).toEqual([0, 1, 1, 1, 1, 1, 2, 2]);
  expect(await logged(hub, /disk/)).toEqual(["node.disk_full", "node.disk_freed"]);
  expect((await hub.ok("GET", "/v1/nodes/a")).node.host.usage).toEqual({ disk_percent: 89 });
});

test("a new node with a revoked one's id is warned of its own full disk", async () => {
  const hub = await open();
  for (const _ of ["first", "second"]) {
    await (await addNode(hub, "a")).checkin({ host: { usage: { disk_percent: 95 } } });
    await hub.ok("POST", "/v1/nodes/a/revoke");
  }
  expect(await logged(hub, /disk/)).toEqual(["node.disk_full", "node.disk_full"]);
});

test("a stack keeps being repaired from its third repair in an hour, until an hour without one", async () => {
  const hub = await open();
  const node = await addNode(hub, "a");
  const [{ sha }] = await deployInTurn(hub, [node], "1");
  const told = [];
  for (const [number, minutes] of [0, 70, 10, 10, 55].entries()) {
    hub.advance(minutes * 60_000);
    // The last token has run out meanwhile.
    const renewed = await addNode(hub, "a");
    await renewed.report({ sha, result: "applied", work: "heal", detail: "Started web.", number });
    told.push((await logged(hub, /stable/)).length);
  }
  expect(told).toEqual([0, 0, 0, 1, 1]);
  hub.advance(3_600_000);
  await soon(async () => (await logged(hub, /stable/)).length > 1);
  expect(await logged(hub, /stable/)).toEqual(["stack.unstable", "stack.stable"]);
});

test("a token and a certificate are told once before they expire, and again when they are replaced", async () => {
  const hub = await open();
  const authority = await createAuthority(Date.now());
  const certificate = async (ageDays: number) =>
    (await issueServerCertificate(authority, ["hub.test"], Date.now() - ageDays * DAY_MS)).cert;
  watchCertificate(hub.hub, await certificate(3650 - 90));
  for (const [name, days] of Object.entries({ ci: 90, ann: 90, later: 365, brief: 0.5 }))
    await hub.ok("POST", "/v1/tokens", { name, role: "viewer", expires_in_s: days * 86_400 });
  await addChannel(hub);
  hub.advance(80 * DAY_MS);
  await soon(() => kinds().length > 1);
  await hub.ok("DELETE", "/v1/tokens/ci");
  watchCertificate(hub.hub, await certificate(0));
  await soon(() => kinds().length > 3);

  const startOf = (detail: string) => detail.replace(/ (on \d|any more).*/, "");
  expect(
    receiver
      .items()
      .flatMap(({ kind, details }) => details.map((one) => `${kind}: ${startOf(one)}`))
      .sort(),
  ).toEqual([
    "certificate.expiring: The hub's certificate for DNS:hub.test expires",
    "certificate.renewed: No certificate of the hub is about to expire",
    "token.expiring: The token ann expires",
    "token.expiring: The token ci expires",
    "token.retired: The token ci was revoked.",
  ]);
});

test.each([
  [365, 15, false],
  [365, 14, true],
  [8, 3, false],
  [8, 2, true],
  [0.5, 0.01, false],
])("what lasts %d days and has %d left is about to expire: %s", (days, left, expected) => {
  expect(isExpiring(0, days * DAY_MS, (days - left) * DAY_MS)).toBe(expected);
});

test("a hub with no channel does not follow the event log", async () => {
  const hub = await open();
  await hub.ok("GET", "/healthz");
  const reads = vi.spyOn(hub.hub.db, "selectFrom");
  await goOffline(hub, "a");
  await hub.close();
  expect(reads.mock.calls.flat().filter((table) => /^(channels|warnings|events)/.test(table))).toEqual([]);
});

describeWith(["postgres"], "two hubs on PostgreSQL", () => {
  test("send one message for 500 nodes between them, and one goes on when the other stops", async () => {
    const postgres = await startPostgres();
    try {
      const first = await open({ databaseUrl: await postgres.createDatabase() });
      const second = await open(first.same);
      await addChannel(first);
      const nodeIds = Array.from({ length: 500 }, (_, n) => `n${n}`);
      await goOffline(second, ...nodeIds);
      await soon(async () => (await channelOf(first)).state === "ok");
      await first.close();
      await goOffline(second, "last");
      await soon(() => receiver.items().some(({ nodes }) => nodes.includes("last")));

      expect(receiver.requests.map(({ json }) => json.data.items.map((item) => item.node_count))).toEqual([[500], [1]]);
    } finally {
      await closeAll();
      await postgres.stop();
    }
  });
});
