import { expect, onTestFinished, test } from "vitest";
import { addNode } from "../../hub/fleet.ts";
import { begin } from "../../hub/sign-in/steps.ts";
import { describeWith } from "../../lab/index.ts";
import { startProvider } from "../../lab/provider.ts";
import {
  askNow,
  eventually,
  expectAccessible,
  expectGoodLooks,
  focused,
  HOSTILE,
  shoot,
  useDashboard,
} from "./browser.ts";

describeWith(["chromium"], "signing in to the dashboard", () => {
  const { openHub, visit, proxy } = useDashboard();

  test("by keyboard, through the provider and back to the address that was asked for", async () => {
    const hub = await openHub();
    await addNode(hub, "web-1");
    const provider = await startProvider(hub.url, { ...proxy(), file: proxy().caFile });
    onTestFinished(() => provider.stop());
    await hub.ok("PUT", "/v1/sign-in/provider", { ...provider.settings, label: "Acme" });
    provider.add("ada", { groups: ["ops", HOSTILE] });
    const page = await visit(hub, "nodes/web-1", { token: null, alsoAt: [provider.url] });
    const press = async (name: string) => {
      await eventually(() => focused(page)).toBe(name);
      await page.keyboard.press("Enter");
    };

    await press("Sign in with Acme");
    await page.getByLabel("Account").fill("ada");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText(`has no role on this hub. Your groups: ops, ${HOSTILE}.`).waitFor();
    await expectGoodLooks(page, "sign-in");

    await hub.ok("POST", "/v1/sign-in/rules", { kind: "group", name: "ops", role: "operator" });
    await page.keyboard.press("Tab");
    await press("Use another account");
    await page.getByLabel("Account", { exact: true }).fill("ada");
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: "web-1" }).waitFor();
    expect(page.url()).toBe(`${hub.url}/#/nodes/web-1`);

    // Someone else's links, followed by a browser that the provider knows.
    const other = await page.context().newPage();
    const theirs = await begin(hub, { client: "cli" });
    await other.goto(theirs.url);
    await other.getByText("Give it to nobody").waitFor();
    await shoot(other, "sign-in-code");
    await expectAccessible(other);
    const code = await other.locator(".paste").textContent();
    await other.goto((await begin(hub, { client: "cli", port: 4000 })).url);
    await other.getByRole("link", { name: "Sign in to that terminal" }).waitFor();
    await shoot(other, "sign-in-terminal");
    await other.goto((await begin(hub)).url);
    await other.getByRole("button", { name: "ada@example.com" }).waitFor();
    expect((await hub.ok("GET", "/v1/sessions")).sessions).toHaveLength(1);
    // Whatever the browser sends by itself, as it would for another site, proves nothing.
    expect(await other.evaluate(async () => (await fetch("v1/whoami", { credentials: "include" })).status)).toBe(401);

    const { token } = await hub.ok("POST", "/v1/sign-in/finish", { code, secret: theirs.secret });
    await page.getByRole("button", { name: "ada@example.com" }).press("Enter");
    await page.getByText("You are operator.").waitFor();
    const end = page.getByRole("button", { name: /^End the session/ });
    await end.waitFor();
    await shoot(page, "sessions");
    await expectAccessible(page);
    await end.press("Enter");
    await eventually(async () => (await hub.call("GET", "/v1/whoami", undefined, { token })).status).toBe(401);
    await page.keyboard.press("Escape");

    await other.getByRole("button", { name: "ada@example.com" }).press("Enter");
    await other.getByRole("button", { name: "Sign out" }).press("Enter");
    await eventually(() => focused(page)).toBe("Sign in with Acme");
    expect((await hub.ok("GET", "/v1/sessions")).sessions).toEqual([]);

    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: "web-1" }).waitFor();
    hub.advance(12 * 3_600_000);
    await askNow(page);
    for (const tab of [page, other])
      await tab.getByRole("alert").getByText("The session of ada@example.com expired").waitFor();
  });
});
