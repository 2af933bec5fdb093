import { sql } from "kysely";
import { expect, test } from "vitest";
import { flushPresence } from "../../../src/hub/nodes/presence.ts";
import { addNode, bundleOf, deployInTurn, publish, stackPath, states } from "../fleet.ts";
import { onBothDatabases } from "../harness.ts";

onBothDatabases("check-ins and reports", (open, dialect) => {
  test("a node is told to apply until its check-in shows that generation, and hears nothing of other stacks", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    node.stacks.set("mine", { name: "mine", applied_sha: "0".repeat(64), containers: [] });
    expect(await node.checkin()).toMatchObject({ stacks: [], vault: { mount: "secret" } });
    const bundle = await bundleOf("1");
    await publish(hub, bundle);
    const always = { name: "shop", desired_sha: bundle.sha, generation: 1, vars: {}, frozen: false };
    const bundle_url = `${hub.url}/v1/agent/bundles/${bundle.sha}`;
    expect((await node.checkin()).stacks).toEqual([
      { ...always, action: "apply", bundle_url, allow_rollback: false, published: 1 },
    ]);
    await node.tick();
    expect(await node.directive()).toEqual({ ...always, action: "none" });
    await publish(hub, bundle);
    expect(await node.directive()).toMatchObject({ action: "apply", generation: 2 });
  });

  test("an agent that knows no generations is judged by its sha", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const { sha } = (await publish(hub, await bundleOf("1"))).nodes[0];
    node.stacks.set("shop", { name: "shop", applied_sha: sha, containers: [] });
    expect(await node.directive()).toMatchObject({ action: "none" });
    await node.report({ sha, result: "applied" });
    expect(await states(hub)).toEqual({ a: "healthy" });
  });

  test("an agent that describes itself in other terms still gets its orders, and what is unreadable is unknown", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const { sha } = (await publish(hub, await bundleOf("1"))).nodes[0];
    const stacks = [{ name: "shop", containers: [{ Names: ["/web"] }] }];
    const reply = await node.checkin({ host: { os: null, free_bytes: "1 GB" }, stacks });
    expect(reply.stacks).toMatchObject([{ action: "apply" }]);
    expect((await hub.ok("GET", "/v1/nodes/a")).stacks).toMatchObject([{ containers: null }]);
    await node.report({ sha, result: "failed", detail: null, containers: null, log_tail: null });
    expect(await states(hub)).toEqual({ a: "failed" });
  });

  test("a long poll is held while nothing changes, and ends with a publish on any hub", async () => {
    const hub = await open();
    const other = dialect === "postgres" ? await open(hub.same) : hub;
    const node = await addNode(hub, "a");
    const { cursor } = await node.checkin();
    expect(await node.checkin({ cursor, wait_s: 0.05 })).toMatchObject({ cursor, stacks: [] });
    const polling = node.checkin({ cursor, wait_s: 50 });
    await publish(other, await bundleOf("1"));
    expect((await polling).stacks).toMatchObject([{ action: "apply" }]);
  });

  test("a node that is revoked during its long poll hears nothing more", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const { cursor } = await node.checkin();
    const polling = node.call("POST", "/v1/agent/checkin", node.checkinBody({ cursor, wait_s: 50 }));
    await hub.ok("POST", "/v1/nodes/a/revoke");
    expect(await polling).toMatchObject({ status: 401, body: { code: "AGENT_UNAUTHENTICATED" } });
  });

  test("a node cannot speak for another node or environment", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    await addNode(hub, "b");
    for (const claim of [{ env_id: "prod" }, { node_id: "b" }]) {
      const checkin = await node.call("POST", "/v1/agent/checkin", node.checkinBody(claim));
      expect(checkin).toMatchObject({ status: 403, body: { code: "AGENT_ENV_MISMATCH" } });
      const report = await node.call("POST", "/v1/agent/report", {
        stack: "shop",
        sha: null,
        result: "down",
        ...claim,
      });
      expect(report.status).toBe(403);
    }
    expect(await states(hub)).toEqual({});
  });

  test.runIf(dialect === "sqlite")("an unchanged check-in or heartbeat writes nothing", async () => {
    const hub = await open({ clock: { now: Date.now, elapsed: Date.now, sleep: untilAborted } });
    const node = await addNode(hub, "a");
    const [{ sha }] = await deployInTurn(hub, [node], "1");
    const idle = async (free_bytes: number) => {
      await node.checkin({ host: { free_bytes } });
      await node.report({ sha, result: "applied", generation: 1, release_id: "release-1" });
    };
    const writes = async () => (await sql`select total_changes() as count`.execute(hub.hub.db)).rows[0].count;
    await idle(1);
    const before = await writes();
    for (const freeBytes of [2, 3, 4]) await idle(freeBytes);
    expect(await writes()).toBe(before);
    await flushPresence(hub.hub);
    expect((await hub.ok("GET", "/v1/nodes")).nodes).toMatchObject([{ state: "online", host: { free_bytes: 4 } }]);
  });

  test("only a report for the assigned generation and sha counts", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [first] = await deployInTurn(hub, [node], "1");
    await hub.ok("POST", `${stackPath()}/refresh`);
    await node.report({ sha: first.sha, result: "applied", generation: 1 });
    expect(await states(hub)).toEqual({ a: "pending" });
    await node.report({ sha: first.sha, result: "failed", generation: 1 });
    expect(await states(hub)).toEqual({ a: "pending" });
    await node.fail();
    await node.report({ sha: first.sha, result: "applied", generation: 1 });
    expect(await states(hub)).toEqual({ a: "failed" });
    await node.tick();
    expect(await states(hub)).toEqual({ a: "healthy" });
  });

  test("the fleet shows what is paused, waiting, pending a refresh, unknown or offline", async () => {
    const hub = await open();
    const nodes = [];
    for (const id of ["healthy", "paused", "waiting", "rotated", "blind", "silent"]) nodes.push(await addNode(hub, id));
    const [healthy, paused, waiting, rotated, blind] = nodes;
    await deployInTurn(hub, nodes, "1");
    await publish(hub, await bundleOf("2"), { nodes: ["waiting"] });
    Object.assign(paused.stacks.get("shop"), { paused: true });
    Object.assign(waiting.stacks.get("shop"), { waiting: "PULL_FAILED: rate limited" });
    Object.assign(rotated.stacks.get("shop"), { secrets_pending: ["DB_PASSWORD"] });
    Object.assign(blind.stacks.get("shop"), { containers: null });
    hub.advance(600_000);
    for (const node of [healthy, paused, waiting, rotated, blind]) await node.checkin();
    expect((await hub.ok("GET", "/v1/fleet")).stacks).toMatchObject([
      { node_id: "blind", state: "unknown" },
      { node_id: "silent", online: false },
      { node_id: "waiting", state: "waiting", detail: "PULL_FAILED: rate limited" },
      { node_id: "rotated", state: "healthy", secrets_pending: ["DB_PASSWORD"] },
      { node_id: "paused", state: "paused" },
      { node_id: "healthy", state: "healthy", online: true },
    ]);
  });

  test("a stack that was replaced on the node is no longer shown as healthy", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    await deployInTurn(hub, [node], "1");
    await node.checkin();
    node.stacks.set("shop", { name: "shop", applied_sha: "0".repeat(64), generation: 0, containers: [] });
    expect(await node.directive()).toMatchObject({ action: "apply" });
    expect(await states(hub)).toEqual({ a: "pending" });
  });

  test("a released stack is shown so, and only a publish that names its node asks for it again", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    await deployInTurn(hub, [node], "1");
    node.stacks.set("shop", { name: "shop", applied_sha: null, containers: [], released: true });
    expect(await node.directive()).toBeUndefined();
    const second = await bundleOf("2");
    expect(await publish(hub, second)).toMatchObject({
      nodes: [],
      warnings: expect.arrayContaining([expect.stringContaining("released")]),
    });
    await hub.ok("POST", `${stackPath()}/down`);
    expect(await node.directive()).toBeUndefined();
    expect(await states(hub)).toEqual({ a: "released" });
    await publish(hub, second, { nodes: ["a"] });
    expect(await node.directive()).toMatchObject({ action: "apply" });
  });

  test("what a node says is kept as text, NUL and all, and within the limits", async () => {
    const hub = await open({ limits: { reports_per_node_stack: 3, log_tail_bytes: 100, stacks_per_node: 2 } });
    const node = await addNode(hub, "a");
    await node.checkin({ boot_id: "\0", host: { hostname: "'; drop table nodes; --\0", free_bytes: 1e30 } });
    await flushPresence(hub.hub);
    for (let n = 0; n < 6; n++) {
      await node.report({
        sha: `\0${n}`,
        result: "failed",
        detail: `\0${"x".repeat(50_000)}`,
        log_tail: `${"y".repeat(999)}\0end`,
      });
    }
    const { reports, node: facts } = await hub.ok("GET", "/v1/nodes/a");
    expect(facts.host.hostname).toBe("'; drop table nodes; --\0");
    expect(reports.map((report) => [report.sha, report.detail.length, report.log_tail.length])).toEqual(
      [5, 4, 3].map((n) => [`\0${n}`, 8000, 100]),
    );
    const report = (stack: string) => node.call("POST", "/v1/agent/report", { stack, sha: null, result: "down" });
    expect([(await report("second")).status, (await report("third")).status]).toEqual([200, 413]);
  });

  test("a node that sends too much is told when to come back, and others are still served", async () => {
    const hub = await open({
      limits: { node_requests: 3 },
      clock: { now: Date.now, elapsed: () => 0, sleep: untilAborted },
    });
    const [noisy, quiet] = [await addNode(hub, "noisy"), await addNode(hub, "quiet")];
    for (let n = 0; n < 3; n++) await noisy.checkin();
    const refused = await noisy.call("POST", "/v1/agent/checkin", noisy.checkinBody());
    expect(refused).toMatchObject({ status: 429, headers: { "retry-after": "4" }, body: { code: "RATE_LIMITED" } });
    await quiet.checkin();
  });
});

/** For a hub whose background work never comes due. */
function untilAborted(_ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((_, reject) => signal?.addEventListener("abort", reject));
}
