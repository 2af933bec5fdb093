import { describe, expect, test } from "vitest";
import { driveRollouts } from "../../../src/hub/rollouts/drive.ts";
import { prune } from "../../../src/hub/stacks/prune.ts";
import { addNode, bundleOf, deployInTurn, publish, stackPath, states } from "../fleet.ts";
import { onBothDatabases, type TestHub } from "../harness.ts";
import { scrape } from "../metrics/scrape.ts";

const SHOP = 'env="default",stack="shop"';
const web = (more = {}) => ({ name: "shop-web-1", service: "web", state: "running", ...more });

const shown = async (hub: TestHub, node = "a") =>
  (await hub.ok("GET", "/v1/fleet")).stacks.find(({ node_id }) => node_id === node);
const history = async (hub: TestHub) => (await hub.ok("GET", `${stackPath()}/history`)).changes;

async function eventsOf(hub: TestHub) {
  const rows = await hub.hub.db.selectFrom("events").selectAll().where("stack", "=", "shop").orderBy("id").execute();
  return rows.filter(({ actor }) => actor.startsWith("node:")).map(({ kind }) => kind.slice("stack.".length));
}

/** A node whose check-ins carry its status. */
async function specsNode(hub: TestHub, name = "a") {
  const node = await addNode(hub, name);
  let [running, attempt, number] = [null, null, 0];
  const checkin = (more = {}) => {
    const stacks = [{ name: "shop", applied_sha: running?.sha ?? null, containers: [], running, attempt }];
    return node.checkin({ host: { supports: ["specs"] }, stacks, ...more });
  };
  const spec = async () => {
    const [{ revision, generation }] = (await checkin()).specs;
    return { sha: revision.sha, generation };
  };
  await checkin();
  const self = {
    checkin,
    spec,
    report: (report: object) => node.report({ number: ++number, ...report }),
    observe(facts: object, more = {}) {
      running = { ...running, ...facts };
      return checkin(more);
    },
    attempt(facts: object) {
      attempt = facts;
      return checkin();
    },
    async deploy() {
      const about = await spec();
      await self.report({ ...about, result: "applied", work: "deploy" });
      attempt = { ...about, state: "succeeded" };
      await self.observe({ ...about, release_id: `release-${about.generation}`, health: "healthy", starts: "1" });
      return about;
    },
    async fail(more = {}) {
      const failure = { ...(await spec()), code: "UNHEALTHY", detail: "web exited with 1." };
      await self.report({
        ...failure,
        result: "failed",
        work: "rollback",
        cause: "no database",
        log_tail: "the log",
        ...more,
      });
      await self.attempt({ ...failure, state: "failed", step: "health" });
    },
  };
  return self;
}

async function runningOn(hub: TestHub, ...names: string[]) {
  const nodes = [];
  for (const name of names) nodes.push(await specsNode(hub, name));
  await publish(hub, await bundleOf("1"));
  for (const node of nodes) await node.deploy();
  return nodes;
}

onBothDatabases("a stack's status", (open) => {
  test("tells a failed deploy from a release that is down, in the fleet, the grid, a node's page and the metrics", async () => {
    const hub = await open();
    const [a] = await runningOn(hub, "a");
    const old = await a.spec();
    await publish(hub, await bundleOf("2"));
    await a.attempt({ ...(await a.spec()), state: "working", step: "pulling" });
    expect(await shown(hub)).toMatchObject({
      state: "pending",
      attempt: { step: "pulling" },
      running: { health: "healthy" },
    });
    await a.fail();
    const expectHealth = async (health: string) => {
      const view = {
        state: "failed",
        running: { sha: old.sha, health },
        attempt: { state: "failed", cause: "no database" },
      };
      expect(await shown(hub)).toMatchObject(view);
      expect((await hub.ok("GET", "/v1/nodes/a")).stacks).toMatchObject([view]);
      expect((await hub.ok("GET", `${stackPath()}/nodes`)).nodes).toMatchObject([view]);
      expect((await hub.ok("GET", "/v1/fleet/grid")).rows[0].cells).toMatchObject([{ health, attempt: "failed" }]);
      expect(await scrape(hub)).toMatchObject({
        [`tugd_stack_running_nodes{${SHOP},health="${health}"}`]: 1,
        [`tugd_stack_failed_attempts{${SHOP}}`]: 1,
      });
    };
    await expectHealth("healthy");
    await a.observe({ health: "unhealthy", detail: "web exited." });
    await expectHealth("unhealthy");
    hub.advance(600_000);
    await expectHealth("unknown");
  });

  test("is unknown on a node that is offline or revoked", async () => {
    const hub = await open();
    const [a] = await runningOn(hub, "a", "silent", "revoked");
    await hub.ok("POST", "/v1/nodes/revoked/revoke");
    hub.advance(600_000);
    await a.checkin();
    expect(await states(hub)).toEqual({ a: "healthy", silent: "unknown", revoked: "unknown" });
    for (const name of ["silent", "revoked"])
      expect((await hub.ok("GET", `/v1/nodes/${name}`)).stacks).toMatchObject([{ running: { health: "unknown" } }]);
  });

  test("gives one event for each turn, whether the check-in or the report comes first, or either comes twice", async () => {
    const hub = await open();
    const [a] = await runningOn(hub, "a");
    const first = await a.spec();
    for (const health of ["unhealthy", "starting", "unhealthy"]) await a.observe({ health });
    for (const _ of [1, 2]) await a.report({ ...first, result: "applied", work: "heal", number: 100 });
    await a.observe({ health: "healthy" });
    await publish(hub, await bundleOf("2"));
    const failure = { ...(await a.spec()), code: "UNHEALTHY" };
    await a.attempt({ ...failure, state: "failed" });
    for (const _ of [1, 2]) await a.report({ ...failure, result: "failed", work: "rollback", number: 101 });
    expect(await eventsOf(hub)).toEqual(["applied", "unhealthy", "healed", "healthy", "failed"]);
  });

  test("does not go back for a check-in that was overtaken, or a report that is late", async () => {
    const hub = await open();
    const [a] = await runningOn(hub, "a");
    await publish(hub, await bundleOf("2"));
    const about = await a.deploy();
    await a.report({ ...about, result: "failed", work: "rollback", code: "UNHEALTHY" });
    await a.observe({ health: "healthy" }, { observed_at: 5000 });
    await a.observe({ health: "unhealthy" }, { observed_at: 4000 });
    expect(await shown(hub)).toMatchObject({ state: "healthy", attempt: { state: "succeeded" } });
    expect((await history(hub))[0]).toMatchObject({ succeeded: 1, failed: 0 });
    // A clock that was set back is believed once no earlier request can be under way.
    hub.advance(60_000);
    await a.checkin({ observed_at: 4500 });
    expect(await states(hub)).toEqual({ a: "failed" });
  });

  test("keeps a failure's log and cause while it stands, and its outcome as long as the change", async () => {
    const hub = await open({ limits: { reports_per_node_stack: 2, changes_per_stack: 5 } });
    const [a] = await runningOn(hub, "a");
    const old = await a.spec();
    const { generation } = await publish(hub, await bundleOf("2"));
    await a.fail();
    for (let n = 0; n < 4; n++) await a.report({ ...old, result: "applied", work: "heal" });
    const logs = async () => (await hub.ok("GET", "/v1/nodes/a")).reports.map(({ log_tail }) => log_tail);
    expect(await logs()).toEqual(["", "", "the log"]);
    expect((await shown(hub)).attempt.cause).toBe("no database");

    const deployAgain = async () => {
      await hub.ok("POST", `${stackPath()}/refresh`);
      await a.deploy();
    };
    for (let n = 0; n < 4; n++) await deployAgain();
    expect(await logs()).toEqual(["", ""]);
    expect((await history(hub)).find((change) => change.generation === generation)).toMatchObject({
      failed: 1,
      failures: [{ node_id: "a", code: "UNHEALTHY", detail: "web exited with 1." }],
    });
    await deployAgain();
    await prune(hub.hub);
    expect(await hub.hub.db.selectFrom("outcomes").select("failed").execute()).toEqual(Array(5).fill({ failed: 0 }));
  });

  describe("in a rollout", () => {
    async function withCanary(bake_s: number) {
      const hub = await open();
      const nodes = await runningOn(hub, "a", "b");
      const old = await nodes[0].spec();
      const { rollout_id } = await publish(hub, await bundleOf("2"), { waves: { sizes: "1,100%", bake_s } });
      const status = async () => {
        for (let step = 0; step < 3; step++) await driveRollouts(hub.hub);
        return hub.ok("GET", `/v1/rollouts/${rollout_id}`);
      };
      return { hub, nodes, old, rollout_id, status };
    }

    test("an attempt that waits does not halt it, and its waves are one row of history", async () => {
      const { hub, nodes, rollout_id, status } = await withCanary(0);
      await nodes[0].attempt({ ...(await nodes[0].spec()), state: "waiting", code: "DOCKER_MISSING", detail: "away" });
      const delayed = { state: "waiting", detail: "DOCKER_MISSING: away" };
      expect(await status()).toMatchObject({ state: "running", nodes: [delayed, {}] });
      for (const node of nodes) {
        await node.deploy();
        await status();
      }
      expect(await history(hub)).toMatchObject([
        { kind: "publish", rollout_id, outcome: "completed", node_count: 2, succeeded: 2 },
        { kind: "publish", rollout_id: null },
      ]);
    });

    test("a start during the bake begins it anew, and a crash loop halts it", async () => {
      const { hub, nodes, status } = await withCanary(100);
      await nodes[0].deploy();
      await status();
      hub.advance(101_000);
      await nodes[0].observe({ starts: "2" });
      expect(await status()).toMatchObject({ state: "running", waves: { begun: 1 } });
      await nodes[0].observe({ health: "unhealthy", code: "CRASH_LOOP", detail: "web keeps crashing." });
      await nodes[0].observe({ health: "healthy", code: null });
      expect((await status()).detail).toMatch(/failed on a.*web keeps crashing/);
    });

    test("an attempt that fails after it had succeeded halts it", async () => {
      const { hub, nodes, old, status } = await withCanary(100);
      const about = await nodes[0].deploy();
      await status();
      await nodes[0].attempt({ ...about, state: "failed", code: "CRASH_LOOP", detail: "It was rolled back." });
      await nodes[0].observe(old);
      expect(await history(hub)).toContainEqual(expect.objectContaining({ ...about, succeeded: 0, failed: 1 }));
      expect((await status()).detail).toMatch(/failed on a.*It was rolled back/);
    });
  });

  describe("from an agent that sends heartbeats", () => {
    test("shows the old release's present health after a failed publish, and not that it `now runs`", async () => {
      const hub = await open();
      const a = await addNode(hub, "a");
      const [{ sha }] = await deployInTurn(hub, [a], "1");
      const list = (...containers: object[]) => {
        Object.assign(a.stacks.get("shop"), { containers });
        return a.checkin();
      };
      await a.report({ sha, generation: 1, result: "applied", containers: [web()] });
      await publish(hub, await bundleOf("2"));
      await a.fail(`The job failed. ${sha.slice(0, 12)} was restored and now runs.`);
      const job = { name: "shop-migrate-1", service: "migrate", state: "exited", exit_code: 1 };
      await list(web(), job);
      expect(await shown(hub)).toMatchObject({ running: { sha, health: "healthy" }, attempt: { cause: "the log" } });
      await list(web({ state: "exited", exit_code: 1 }), job);
      expect(await shown(hub)).toMatchObject({ running: { health: "unhealthy" }, attempt: { state: "failed" } });
      expect(JSON.stringify([await shown(hub), await history(hub)])).not.toContain("now runs");
    });

    test("passes over a check-in that was under way during the deploy, and believes the next", async () => {
      const hub = await open();
      const a = await addNode(hub, "a");
      const [old] = await deployInTurn(hub, [a], "1");
      await a.checkin();
      const earlier = a.checkinBody();
      const [next] = await deployInTurn(hub, [a], "2");
      await a.report({ sha: old.sha, generation: 1, result: "applied", work: "heal" });
      await a.checkin(earlier);
      expect(await shown(hub)).toMatchObject({ state: "healthy", running_sha: next.sha });
      await a.checkin(earlier);
      expect(await shown(hub)).toMatchObject({ state: "pending", running_sha: old.sha });
    });

    test("takes an engine that is away for a delay", async () => {
      const hub = await open();
      const a = await addNode(hub, "a");
      const { generation, nodes } = await publish(hub, await bundleOf("1"));
      await a.report({ sha: nodes[0].sha, generation, result: "failed", code: "DOCKER_MISSING", running_sha: null });
      expect(await states(hub)).toEqual({ a: "waiting" });
      await a.tick();
      expect(await eventsOf(hub)).toEqual(["applied"]);
    });

    test("knows the stack of one that names none", async () => {
      const hub = await open();
      const a = await addNode(hub, "a");
      const { sha } = (await publish(hub, await bundleOf("1"))).nodes[0];
      await a.checkin({ applied_sha: sha, containers: [web()] });
      expect(await states(hub)).toEqual({ a: "healthy" });
      await a.checkin({ applied_sha: sha, containers: [web({ health: "unhealthy" })] });
      expect(await shown(hub)).toMatchObject({ running: { health: "unhealthy" }, attempt: { state: "succeeded" } });
    });
  });
});
