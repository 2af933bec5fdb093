import { expect, test } from "vitest";
import { cloneNode } from "../crowd.ts";
import { addNode, bundleOf, deployInTurn, publish } from "../fleet.ts";
import { onBothDatabases } from "../harness.ts";
import { fleetOn } from "../rollouts/support.ts";
import { scrape } from "./scrape.ts";

const SHOP = 'env="default",stack="shop"';

onBothDatabases("the hub's metrics", (open, dialect) => {
  test("count each deploy, refusal, rollback and heal once, and keep the counts over a restart", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const { sha } = await bundleOf("1");
    const { generation } = await publish(hub, await bundleOf("1"));
    expect(await scrape(hub)).toMatchObject({ [`tugd_deploys_total{${SHOP},result="failed"}`]: 0 });
    const about = { sha, generation };
    for (const report of [
      { result: "failed", code: "SECRET_MISSING", running_sha: null },
      { result: "failed", code: "SECRET_MISSING", running_sha: null, detail: "A heartbeat." },
      { result: "failed", code: "UNHEALTHY", work: "rollback", duration_ms: 40_000 },
      { result: "applied", work: "deploy", duration_ms: 2500 },
      { result: "applied" },
      { result: "applied", work: "heal", duration_ms: 900 },
    ]) {
      // The second stands for a report whose answer was lost.
      for (const _ of [1, 2]) await node.report({ ...about, ...report });
    }
    await hub.close();
    expect(await scrape(await open(hub.same))).toMatchObject({
      [`tugd_deploys_total{${SHOP},result="applied"}`]: 1,
      [`tugd_deploys_total{${SHOP},result="failed"}`]: 2,
      [`tugd_rollbacks_total{${SHOP}}`]: 1,
      [`tugd_heals_total{${SHOP}}`]: 1,
      [`tugd_deploy_duration_seconds_bucket{${SHOP},le="1"}`]: 0,
      [`tugd_deploy_duration_seconds_bucket{${SHOP},le="5"}`]: 1,
      [`tugd_deploy_duration_seconds_bucket{${SHOP},le="+Inf"}`]: 2,
      [`tugd_deploy_duration_seconds_sum{${SHOP}}`]: 42.5,
    });
  });

  test.runIf(dialect === "postgres")("add up what several hubs heard", async () => {
    const first = await open();
    const second = await open(first.same);
    await deployInTurn(first, [await addNode(first, "a"), await addNode(second, "b")], "1");
    await scrape(second);
    for (const hub of [first, second]) {
      await expect
        .poll(async () => (await scrape(hub))[`tugd_deploys_total{${SHOP},result="applied"}`], { timeout: 60_000 })
        .toBe(2);
    }
  });

  test("show a halted rollout until the stack is changed again", async () => {
    const fleet = await fleetOn(await open());
    await fleet.start({ waves: { sizes: "1,100%" } });
    await fleet.nodes[0].fail();
    await fleet.status();
    const halted = `tugd_rollout_state{${SHOP},state="halted"}`;
    expect((await scrape(fleet.hub))[halted]).toBe(1);
    await fleet.nodes[0].tick();
    expect((await fleet.status()).state).toBe("halted");
    expect((await scrape(fleet.hub))[halted]).toBe(1);
    fleet.hub.advance(1000);
    await publish(fleet.hub, await bundleOf("mended"));
    expect((await scrape(fleet.hub))[halted]).toBeUndefined();
  });

  test("keep to a token's environments and stacks", async () => {
    const hub = await open();
    await deployInTurn(hub, [await addNode(hub, "a")], "1");
    await publish(hub, await bundleOf("1", {}, { stack: "blog" }));
    await hub.ok("POST", "/v1/envs", { env_id: "hidden" });
    const { token } = await hub.ok("POST", "/v1/tokens", {
      name: "p",
      role: "viewer",
      envs: ["default"],
      stacks: ["blog"],
    });
    const series = Object.keys(await scrape(hub, { token })).join();
    expect(series).toContain("blog");
    expect(series).not.toMatch(/shop|hidden/);
  });

  test.runIf(dialect === "sqlite")("stay few with 10,000 silent nodes, whatever stacks a node names", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    await deployInTurn(hub, [node], "1");
    await cloneNode(hub, "a", 9999);
    await node.report({ stack: "made-up", sha: null, result: "applied", work: "deploy" });
    hub.advance(600_000);
    const series = await scrape(hub);
    expect(series['tugd_nodes{env="default",state="offline"}']).toBe(10_000);
    expect(series['tugd_checkin_age_max_seconds{env="default"}']).toBeGreaterThan(600);
    expect(Object.keys(series).length).toBeLessThan(150);
    expect(Object.keys(series).join()).not.toContain("made-up");
  });
});
