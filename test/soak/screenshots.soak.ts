// Photographs each page of a made-up fleet, and has axe check it; readme.png is the README's:
// TUGD_SCREENSHOTS=DIR npx vitest run --config test/soak/vitest.config.ts screenshots
import { createHash } from "node:crypto";
import { test } from "vitest";
import { driveRollouts } from "../../src/hub/rollouts/drive.ts";
import { askNow, connection, expectGoodLooks, go, shoot, useDashboard } from "../e2e/dashboard/browser.ts";
import { addNode, bundleOf, publish } from "../hub/fleet.ts";
import { describeWith } from "../lab/index.ts";

const ROLES = { web: 3, worker: 2, db: 1 };
const STACKS = {
  shop: ["web", "Show delivery dates"],
  proxy: ["web", "Renew the ciphers"],
  mailer: ["worker", "Retry soft bounces"],
  postgres: ["db", "Raise shared_buffers"],
};
const HOST = { os: "Debian GNU/Linux 13", kernel: "6.12.48", docker_version: "28.4.0", compose_version: "2.39.4" };
const LOG = `info Pulling shop:1.5.0.
info Starting web beside the release that runs.
warn web is unhealthy. Restoring the release before.
web-1 | Listening on :8080
web-1 | error: column "coupon_id" does not exist
`;

function commitOf(subject: string) {
  const id = createHash("sha1").update(subject).digest("hex");
  return { id, branch: "main", subject, author: "Ada", dirty: false, committed_at: Date.now(), ancestors: [] };
}

async function madeUpFleet(hub) {
  const env = "prod";
  await hub.ok("POST", "/v1/envs", { env_id: env });
  const nodes = {};
  for (const [role, count] of Object.entries(ROLES)) {
    for (let at = 1; at <= count; at++)
      nodes[`${role}-${at}`] = await addNode(hub, `${role}-${at}`, { env, labels: { role } });
  }
  for (const [stack, [role, subject]] of Object.entries(STACKS)) {
    await publish(hub, await bundleOf("1", {}, { stack }), { env, labels: { role }, commit: commitOf(subject) });
  }
  for (const node of Object.values(nodes)) await node.tick();
  hub.advance(420_000);
  const backup = { kind: "backup", name: "backup", next_at: Date.now() + 72e6, good_at: Date.now() - 11e6 };
  nodes["db-1"].stacks.get("postgres").runs = [backup];
  for (const node of Object.values(nodes)) if (node.node_id !== "worker-2") await node.checkin();

  const waves = { sizes: "2,100%", max_failures: 1 };
  const next = await bundleOf("2");
  const { rollout_id } = await publish(hub, next, { env, waves, commit: commitOf("Add coupons") });
  await nodes["web-1"].tick();
  const failing = nodes["web-2"];
  await failing.report({
    ...{ sha: next.sha, generation: (await failing.directive()).generation, result: "failed", work: "rollback" },
    ...{ running_sha: failing.stacks.get("shop").applied_sha, code: "UNHEALTHY", log_tail: LOG },
    detail: "web failed its health check.",
  });
  for (let step = 0; step < 3; step++) await driveRollouts(hub.hub);
  const container = { name: "shop-web-1", service: "web", image: "shop:1.4.1", state: "running", health: "healthy" };
  failing.stacks.get("shop").containers = [container];
  await failing.checkin({ host: { ...HOST, free_bytes: 41e9 } });
  return rollout_id;
}

describeWith(["chromium"], "the dashboard's pages", () => {
  const { openHub, visit } = useDashboard();

  test("can be photographed for the docs", async () => {
    const hub = await openHub({ limits: { offline_after_s: 400 } });
    const rolloutId = await madeUpFleet(hub);
    const page = await visit(hub, "", { viewport: { width: 1320, height: 640 } });
    await page.locator(".grid").waitFor();
    await shoot(page, "readme");
    for (const [name, hash, title] of [
      ["fleet", "", "Fleet"],
      ["node", "nodes/web-2", "web-2"],
      ["silent-node", "nodes/worker-2", "worker-2"],
      ["stack", "stacks/prod/shop?node=web-2", "shop"],
      ["rollout", `rollouts/${rolloutId}`, "Rollout ro-"],
      ["events", "events", "Events"],
    ]) {
      await go(page, hash);
      await page.locator("h1", { hasText: title }).waitFor();
      await page.locator("main table").first().waitFor();
      await expectGoodLooks(page, name);
    }
    await go(page, "");
    await page.locator(".grid").waitFor();
    await hub.close();
    await askNow(page);
    await connection(page).getByText("not live").waitFor();
    await expectGoodLooks(page, "not-live");
  });
});
