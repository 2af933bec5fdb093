import { expect, test } from "vitest";
import { cloneNode } from "../../hub/crowd.ts";
import { addNode, bundleOf, deployInTurn, publish } from "../../hub/fleet.ts";
import { openScene } from "../../hub/placement/scene.ts";
import { fleetOn } from "../../hub/rollouts/support.ts";
import { describeWith } from "../../lab/index.ts";
import { eventually, focused, HOSTILE, useDashboard } from "./browser.ts";

const names = (page) => page.locator(".grid tbody th a").allTextContents();

describeWith(["chromium"], "the dashboard", () => {
  const { openHub, visit } = useDashboard();

  /** `a` and `c` run the second bundle; `b` failed to. */
  async function troubled(detail?: string) {
    const hub = await openHub({ limits: { offline_after_s: 3600 } });
    const nodes = [];
    for (const name of ["a", "b", "c"]) nodes.push(await addNode(hub, name, { labels: { rack: `r-${name}` } }));
    await deployInTurn(hub, nodes, "1");
    await publish(hub, await bundleOf("2"));
    for (const node of nodes) await (node.node_id === "b" ? node.fail(detail) : node.tick());
    return { hub, nodes };
  }

  test("shows nothing without a token, and asks again when its token is revoked", async () => {
    const { hub } = await troubled();
    const { token } = await hub.ok("POST", "/v1/tokens", { name: "eve", role: "viewer" });
    const page = await visit(hub, "", { token: null });
    await page.getByLabel("Token").fill("tugd_op_wrong");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText(/token/i).waitFor();
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await page.getByLabel("shop on b: failed").waitFor();
    expect([page.url().includes(token), await page.context().cookies()]).toEqual([false, []]);
    await hub.ok("DELETE", "/v1/tokens/eve");
    await page.getByLabel("Token").waitFor();
    expect(await names(page)).toEqual([]);
  });

  test("puts trouble first, filters, updates by itself, and admits when it is not live", async () => {
    const { hub, nodes } = await troubled();
    const page = await visit(hub);
    expect(await names(page)).toEqual(["b", "a", "c"]);
    await page.getByRole("link", { name: "2 healthy stacks" }).click();
    await eventually(() => names(page)).toEqual(["a", "c"]);
    await page.getByLabel("Find nodes").fill("rack=r-c");
    await eventually(() => names(page)).toEqual(["c"]);
    await page.getByLabel("State", { exact: true }).selectOption("failed");
    await page.getByRole("link", { name: "Clear the filters" }).click();
    await nodes[1].tick();
    await page.getByLabel("shop on b: healthy").waitFor();
    hub.advance(3_600_000);
    await page.getByLabel("shop on b: unknown").waitFor();
    await hub.close();
    await page.getByText(/not live since/).waitFor();
  });

  test("works by keyboard, and keeps the focus on a row that moves", async () => {
    const { hub, nodes } = await troubled();
    const page = await visit(hub);
    for (const key of ["/", "Tab", "Tab", "Tab", "Tab", "ArrowDown"]) await page.keyboard.press(key);
    expect(await focused(page)).toBe("shop on b: failed");
    await nodes[1].tick();
    await eventually(() => names(page)).toEqual(["a", "b", "c"]);
    expect(await focused(page)).toBe("shop on b: healthy");
    for (const key of ["ArrowDown", "ArrowLeft", "Enter"]) await page.keyboard.press(key);
    await page.getByRole("heading", { name: "Last reports" }).waitFor();
    expect(await focused(page)).toBe("c");
  });

  test("shows a node's facts, containers and log, and a stack's history, all as text", async () => {
    const { hub, nodes } = await troubled(`${HOSTILE}\u202e\u001b[2J`);
    nodes[1].stacks.get("shop").containers = [{ name: HOSTILE, service: HOSTILE, image: HOSTILE, state: HOSTILE }];
    await nodes[1].checkin({ host: { hostname: HOSTILE, os: "Debian 13" } });
    await hub.ok("POST", "/v1/nodes/b/labels", { set: { note: HOSTILE } });
    const page = await visit(hub, "nodes/b");
    const shown = `${HOSTILE}\\u202e\\u001b[2J`;
    for (const [hash, texts] of [
      ["nodes/b", ["Debian 13", shown]],
      ["stacks/default/shop", ["History", "admin", "1 failed", "2 succeeded", shown]],
      ["events", ["stack.failed", shown]],
      ["", [`note=${HOSTILE}`]],
    ] as const) {
      await page.goto(`${hub.url}/#/${hash}`);
      for (const text of texts) await page.getByText(text).first().waitFor();
      expect(await page.locator("main img, main script").count()).toBe(0);
    }
    const markup = page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<i>"));
    page.removeAllListeners("console");
    await expect(markup).rejects.toThrow(/TrustedHTML/);
  });

  test("shows a limited token its own environments and stacks only", async () => {
    const { hub, nodes } = await troubled();
    await publish(hub, await bundleOf("1", {}, { stack: "blog" }));
    await nodes[0].tick();
    await hub.ok("POST", "/v1/envs", { env_id: "hidden" });
    await addNode(hub, "hidden-1", { env: "hidden" });
    const limits = { name: "eve", role: "viewer", envs: ["default"], stacks: ["blog"] };
    const { token } = await hub.ok("POST", "/v1/tokens", limits);
    const grid = JSON.stringify(await hub.ok("GET", "/v1/fleet/grid", undefined, { token }));
    expect(grid).not.toMatch(/shop|hidden|failed/);
    const page = await visit(hub, "", { token });
    await page.getByLabel("blog on a: healthy").waitFor();
    await page.goto(`${hub.url}/#/stacks/default/shop`);
    await page.getByText("limited to these stacks: blog").waitFor();
  });

  test("follows a rollout's waves, and its receipts as they arrive", async () => {
    const fleet = await fleetOn(await openHub());
    const page = await visit(fleet.hub, `rollouts/${await fleet.start({ lockstep: {} })}`);
    await page.getByText("0 of 3 receipts, not cleared").waitFor();
    await fleet.nodes[0].certify();
    await page.getByText("1 of 3 receipts, not cleared").waitFor();
    await fleet.control("abort");
    await fleet.status();
    const id = await fleet.start({ waves: { sizes: "1,100%" } });
    await page.getByRole("link", { name: "Rollouts" }).click();
    await page.getByRole("link", { name: id }).click();
    await page.getByText("0 of 1 node healthy").waitFor();
    await fleet.nodes[0].tick();
    await page.getByText("1 of 1 node healthy").waitFor();
  });

  test("shows the plan with its reservations and violations, and no reservation's token", async () => {
    const scene = await openScene(openHub);
    await scene.save({ shop: ["a"] });
    const { token } = (await scene.reserve("shop", "a")).body;
    scene.nodes.b.running = ["shop"];
    const page = await visit(scene.hub, "plan");
    await page.getByText("shop is running on node b, which the plan excludes.").waitFor();
    expect(await page.locator("section", { hasText: "Reservations" }).locator("tbody").innerText()).toMatch(
      /shop\s+a\s.*ago/,
    );
    expect(await page.content()).not.toContain(token);
  });

  test("follows dark mode, and fits a phone", async () => {
    const { hub } = await troubled("unbroken".repeat(200));
    const phone = { viewport: { width: 360, height: 740 }, isMobile: true, colorScheme: "dark" } as const;
    const page = await visit(hub, "", phone);
    expect(await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).toBe("rgb(14, 17, 22)");
    for (const [hash, title] of Object.entries({
      "": "Fleet",
      "nodes/b": "b",
      "stacks/default/shop": "shop",
      plan: "Plan",
    })) {
      await page.goto(`${hub.url}/#/${hash}`);
      await page.getByRole("heading", { name: title, exact: true }).waitFor();
      expect(await page.evaluate(() => document.documentElement.scrollWidth), title).toBe(360);
    }
  });

  test("loads one small page of 10,000 nodes, and finds any of them", async () => {
    const { hub } = await troubled();
    await cloneNode(hub, "a", 9997);
    expect((await hub.call("GET", "/v1/fleet/grid")).bytes.length).toBeLessThan(50_000);
    const page = await visit(hub);
    await page.getByText("10,000 nodes").waitFor();
    expect((await names(page)).length).toBe(100);
    expect((await names(page))[0]).toBe("b");
    await page.getByRole("link", { name: "Next" }).click();
    await page.getByText("Page 2 of 100").waitFor();
    await page.getByLabel("Find nodes").pressSequentially("node-09996");
    await eventually(() => names(page)).toEqual(["node-09996"]);
  });
});
