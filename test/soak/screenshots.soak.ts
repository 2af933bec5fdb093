// Photographs each page of a made-up fleet; fleet.png is the README's:
// TUGD_SCREENSHOTS=DIR npx vitest run --config test/soak/vitest.config.ts screenshots
import { join } from "node:path";
import { test } from "vitest";
import { driveRollouts } from "../../src/hub/rollouts/drive.ts";
import { useDashboard } from "../e2e/dashboard/browser.ts";
import { addNode, bundleOf, publish } from "../hub/fleet.ts";
import { describeWith, tempDir } from "../lab/index.ts";

const ROLES = { web: 5, worker: 2, db: 1 };
const STACKS = { shop: "web", proxy: "web", mailer: "worker", postgres: "db", exporter: undefined };
const HOST = { os: "Debian GNU/Linux 13", kernel: "6.12.48", docker_version: "28.4.0", compose_version: "2.39.4" };

async function madeUpFleet(hub) {
  const env = "prod";
  await hub.ok("POST", "/v1/envs", { env_id: env });
  const nodes = [];
  for (const [role, count] of Object.entries(ROLES)) {
    for (let at = 1; at <= count; at++) nodes.push(await addNode(hub, `${role}-${at}`, { env, labels: { role } }));
  }
  for (const [stack, role] of Object.entries(STACKS)) {
    await publish(hub, await bundleOf("1", {}, { stack }), { env, labels: { role } });
  }
  for (const node of nodes) await node.tick();
  hub.advance(420_000);
  for (const node of nodes.filter(({ node_id }) => node_id !== "worker-2")) await node.checkin();
  const waves = { sizes: "3,100%", max_failures: 1 };
  const { rollout_id } = await publish(hub, await bundleOf("2"), { env, labels: { role: "web" }, waves });
  await nodes[0].tick();
  await nodes[1].tick();
  await nodes[2].fail("web is unhealthy: its health check failed 3 times. The previous release was restored.");
  for (let step = 0; step < 3; step++) await driveRollouts(hub.hub);
  const container = { name: "shop-web-1", service: "web", image: "shop:1.4.1", state: "running", health: "healthy" };
  nodes[2].stacks.get("shop").containers = [container];
  await nodes[2].checkin({ host: { ...HOST, free_bytes: 41e9 } });
  return { hub, rollout_id };
}

describeWith(["chromium"], "the dashboard's pages", () => {
  const { openHub, visit } = useDashboard();

  test("can be photographed for the docs", async () => {
    const dir = process.env.TUGD_SCREENSHOTS ?? tempDir();
    const { hub, rollout_id } = await madeUpFleet(await openHub());
    const page = await visit(hub, "", { viewport: { width: 1320, height: 640 } });
    const shoot = async (name: string, hash: string, title: string) => {
      await page.goto(`${hub.url}/#/${hash}`);
      await page.locator("h1", { hasText: title }).waitFor();
      await page.screenshot({ path: join(dir, `${name}.png`), fullPage: true });
    };
    await shoot("fleet", "", "Fleet");
    await shoot("rollout", `rollouts/${rollout_id}`, "Rollout");
    await page.emulateMedia({ colorScheme: "dark" });
    await shoot("node", "nodes/web-3", "web-3");
    await shoot("stack", "stacks/prod/shop?node=web-3", "shop");
    await page.setViewportSize({ width: 390, height: 800 });
    await shoot("phone", "", "Fleet");
  });
});
