import { expect, onTestFinished, test } from "vitest";
import { cloneNode } from "../../hub/crowd.ts";
import { addNode, bundleOf, deployInTurn, publish } from "../../hub/fleet.ts";
import { claimOf, inviteTo } from "../../hub/install/invited.ts";
import { openScene } from "../../hub/placement/scene.ts";
import { fleetOn } from "../../hub/rollouts/support.ts";
import { describeWith, startHub } from "../../lab/index.ts";
import {
  askNow,
  connection,
  eventually,
  expectGoodLooks,
  focused,
  go,
  HOSTILE,
  PHONE,
  useDashboard,
} from "./browser.ts";

const WEB = { name: "shop-web-1", service: "web", image: "shop:1", state: "running", health: "healthy" };

const names = (page) => page.locator(".grid tbody th a").allTextContents();
const section = (page, name: string) => page.getByRole("region", { name, exact: true });
const heading = (page, name: string) => page.getByRole("heading", { name, level: 1, exact: true });
const isGrey = (page) => page.locator("main").evaluate((main) => getComputedStyle(main).filter === "grayscale(1)");
const press = async (page, ...keys: string[]) => {
  for (const key of keys) await page.keyboard.press(key);
};

/** Whether the reader sees both ends of the element, with nothing over them. */
const isInView = (locator) =>
  locator.evaluate((element) =>
    [...element.getClientRects()].every(({ left, right, top, bottom }) =>
      [left + 6, right - 6].every((x) => element.contains(document.elementFromPoint(x, (top + bottom) / 2))),
    ),
  );

/** The same for a log's last characters. */
const isEndInView = (log) =>
  log.evaluate((pre) => {
    const range = new Range();
    range.setStart(pre.firstChild, pre.textContent.trimEnd().length - 1);
    range.setEnd(pre.firstChild, pre.textContent.trimEnd().length);
    const { left, top } = range.getBoundingClientRect();
    return document.elementFromPoint(left + 1, top + 1) === pre;
  });

describeWith(["chromium"], "the dashboard", () => {
  const { openHub, visit, proxy } = useDashboard();

  /** `a` and `c` run the second bundle; `b` failed to. */
  async function troubled(detail?: string) {
    const hub = await openHub({ limits: { offline_after_s: 590 } });
    const nodes = [];
    for (const name of ["a", "b", "c"]) nodes.push(await addNode(hub, name, { labels: { rack: `r-${name}` } }));
    await deployInTurn(hub, nodes, "1");
    await publish(hub, await bundleOf("2"));
    for (const node of nodes) await (node.node_id === "b" ? node.fail(detail) : node.tick());
    return { hub, nodes };
  }

  async function publishAll(hub, version: string, stacks: string[], request = {}) {
    for (const stack of stacks) await publish(hub, await bundleOf(version, {}, { stack }), request);
  }

  test("shows nothing without a token, loads under 150 kB, and asks again when its token is revoked", async () => {
    const { hub } = await troubled();
    const { token } = await hub.ok("POST", "/v1/tokens", { name: "eve", role: "viewer" });
    const page = await visit(hub, "", { token: null });
    const field = page.getByLabel("Token", { exact: true });
    await field.fill("tugd_op_wrong");
    await press(page, "Enter");
    await page.getByRole("alert").getByText(/token/i).waitFor();
    await field.fill(token);
    await press(page, "Enter");
    await page.getByLabel("shop on b: failed").waitFor();
    expect([page.url().includes(token), await page.context().cookies()]).toEqual([false, []]);

    const loaded = await page.evaluate(() =>
      performance.getEntries().map(({ name, transferSize }) => [name, transferSize ?? 0]),
    );
    expect(loaded.find(([name]) => /main-\w+\.js$/.test(name))[1]).toBeGreaterThan(10_000);
    expect(loaded.reduce((sum, [, bytes]) => sum + bytes, 0)).toBeLessThan(150_000);

    await hub.ok("DELETE", "/v1/tokens/eve");
    await askNow(page);
    await field.waitFor();
    expect(await names(page)).toEqual([]);
  });

  test("calls a stack on a silent node unknown on every page, and shows what a revoked node last ran", async () => {
    const fleet = await fleetOn(await openHub(), ["a"]);
    const { hub, nodes } = fleet;
    const id = await fleet.start({ waves: { sizes: "100%" } });
    await nodes[0].tick();
    nodes[0].stacks.get("shop").containers = [WEB];
    for (let turn = 0; turn < 2; turn++) await nodes[0].checkin().then(fleet.status);
    const page = await visit(hub);
    await page.getByLabel("shop on a: healthy").waitFor();
    hub.advance(600_000);
    await askNow(page);
    await page.getByLabel("shop on a: unknown").click();
    for (const [hash, title] of [
      ["stacks/default/shop?node=a", "shop"],
      ["nodes/a", "a"],
      [`rollouts/${id}`, `Rollout ${id}`],
      ["", "Fleet"],
    ]) {
      await go(page, hash);
      await heading(page, title).waitFor();
      await page
        .locator("main .badge", { hasText: /^unknown$/ })
        .first()
        .waitFor();
      expect(await page.locator("main :is(.badge, .cell)", { hasText: "healthy" }).count(), hash).toBe(0);
    }

    await hub.ok("POST", "/v1/nodes/a/revoke");
    await askNow(page);
    await section(page, "Stacks").getByText("1 unmanaged").waitFor();
    await page.locator(".grid tbody th", { hasText: "revoked" }).getByRole("link").click();
    await page.getByText("what it last ran").waitFor();
    expect(await section(page, "Stacks").innerText()).toMatch(
      new RegExp(`shop\\s+unknown\\s+unmanaged\\s+${fleet.next.sha.slice(0, 12)}`),
    );
    expect(await section(page, "Containers").innerText()).toMatch(/shop-web-1.*unknown/);
  });

  test("turns grey within 10 s of a hub that freezes, and is live again when it thaws", async () => {
    const hub = await startHub();
    onTestFinished(() => hub.kill());
    await hub.ok(["node", "add", "a", "--env", "default"]);
    const page = await visit({ url: proxy().urlOf(hub.port), adminToken: hub.token }, "", { hasClock: true });
    await eventually(() => names(page)).toEqual(["a"]);
    // From here the page's time passes only as it is told to.
    await page.clock.pauseAt(Date.now() + 600_000);
    await eventually(() => connection(page).innerText()).toBe("live");
    process.kill(hub.pid(), "SIGSTOP");
    await page.clock.runFor(10_000);
    expect([await connection(page).innerText(), await isGrey(page)]).toEqual([
      expect.stringMatching(/^not live since \d/),
      true,
    ]);
    process.kill(hub.pid(), "SIGCONT");
    await page.clock.resume();
    await eventually(() => connection(page).innerText()).toBe("live");
    expect(await isGrey(page)).toBe(false);
  });

  test("updates by itself, and keeps the grid, in grey, when the proxy answers 502", async () => {
    const { hub, nodes } = await troubled();
    const page = await visit(hub, "", { hasClock: true });
    await eventually(() => names(page)).toEqual(["b", "a", "c"]);
    await nodes[1].tick();
    await page.clock.runFor(2000);
    await page.getByLabel("shop on b: healthy").waitFor();
    await hub.close();
    await askNow(page);
    await page.getByRole("alert").getByText("The hub cannot be reached (502).").waitFor();
    expect([await connection(page).innerText(), await isGrey(page)]).toEqual([
      expect.stringMatching(/^not live since/),
      true,
    ]);
    expect(await names(page)).toEqual(["a", "b", "c"]);
    // An age goes on growing.
    await page.clock.fastForward(120_000);
    await page.locator(".grid").getByText("2m ago").first().waitFor();
  });

  test("says so when it cannot draw an answer, and leaves no old one standing", async () => {
    const page = await visit(await openHub(), "events");
    await page.locator("tbody, .empty:not(.asking)").waitFor();
    page.removeAllListeners("pageerror");
    await page.route("**/v1/events?*", (route) => route.fulfill({ json: { events: null } }));
    await askNow(page);
    await page.getByText("This page cannot be shown.").waitFor();
    await page.getByRole("link", { name: "Rollouts" }).click();
    await page.getByText("There are no rollouts.").waitFor();
  });

  test("puts a failure's log first, with its cause in view, however much has been reported since", async () => {
    const hub = await openHub();
    const node = await addNode(hub, "a");
    const others = Array.from({ length: 19 }, (_, at) => `app-${at}`);
    const [good, bad] = [await bundleOf("1"), await bundleOf("2")];
    await publish(hub, good);
    await node.tick();
    await publish(hub, bad);
    const { generation } = await node.directive();
    const log_tail = `${"an older release started\n".repeat(400)}${"wide ".repeat(80)}web-1 | no database\n`;
    await node.report({
      sha: bad.sha,
      generation,
      running_sha: good.sha,
      result: "failed",
      work: "rollback",
      log_tail,
    });
    await publishAll(hub, "1", others);
    for (const number of [1, 2, 3]) {
      for (const { name, desired_sha: sha, generation } of (await node.checkin()).stacks.filter(
        ({ name }) => name !== "shop",
      )) {
        node.stacks.set(name, { name, applied_sha: sha, generation, containers: [] });
        await node.report({
          stack: name,
          sha,
          generation,
          result: "applied",
          work: "deploy",
          release_id: `r${number}`,
          log_tail: `${log_tail}${name}`,
        });
      }
    }
    const page = await visit(hub, "nodes/a", PHONE);
    const log = page.getByLabel("The log of shop");
    await log.waitFor();
    expect(await page.locator("main h2").first().innerText()).toBe("Failures");
    expect([await log.textContent(), await isEndInView(log)]).toEqual([log_tail, true]);
    // The other fifty logs come only when they are opened, and open at their ends too.
    expect((await hub.call("GET", "/v1/nodes/a?logs=failures")).bytes.length).toBeLessThan(60_000);
    await page.getByLabel("Reports of").selectOption("app-0");
    await eventually(() => page.locator("summary").count()).toBe(3);
    await page.locator("summary").first().click();
    const other = page.getByLabel("Log", { exact: true });
    await other.scrollIntoViewIfNeeded();
    expect([await other.textContent(), await isEndInView(other)]).toEqual([`${log_tail}app-0`, true]);
  });

  test("asks the plan's nodes anew on each visit, says when it did, and shows no reservation's token", async () => {
    const scene = await openScene(openHub);
    await scene.save({ shop: ["a"] });
    const { token } = (await scene.reserve("shop", "a")).body;
    const page = await visit(scene.hub, "plan");
    const violations = section(page, "Violations");
    await eventually(() => violations.innerText()).toMatch(
      /Nothing runs against the plan.\s+The nodes were asked \d+s ago/,
    );
    await go(page, "events");
    await heading(page, "Events").waitFor();
    scene.nodes.b.running = ["shop"];
    const answers = scene.delayAnswers(3);
    await page.goBack();
    await answers.arrived;
    expect(await violations.innerText()).toMatch(/^Violations\s+Asking the nodes…$/);
    answers.deliver();
    await page.getByText("shop is running on node b, which the plan excludes.").waitFor();
    expect(await section(page, "Reservations").locator("tbody").innerText()).toMatch(/shop\s+a\s.*ago/);
    expect(await page.content()).not.toContain(token);
    await expectGoodLooks(page, "plan");
  });

  test("shows a limited token its own part only, and says so", async () => {
    const { hub, nodes } = await troubled();
    await publishAll(hub, "1", ["blog"]);
    await nodes[0].tick();
    await hub.ok("POST", "/v1/envs", { env_id: "hidden" });
    await addNode(hub, "hidden-1", { env: "hidden" });
    await publish(hub, await bundleOf("3"), { waves: { sizes: "100%" } });
    const limits = { name: "eve", role: "viewer", envs: ["default"], stacks: ["blog"] };
    const { token } = await hub.ok("POST", "/v1/tokens", limits);
    const grid = JSON.stringify(await hub.ok("GET", "/v1/fleet/grid", undefined, { token }));
    expect(grid).not.toMatch(/shop|hidden|failed/);
    const page = await visit(hub, "", { token });
    await page.getByLabel("blog on a: healthy").waitFor();
    await go(page, "nodes/b");
    await section(page, "Stacks").getByText("blog").waitFor();
    await page.getByText("This view is limited to blog in default.").waitFor();
    expect(await page.locator("main").innerText()).not.toContain("shop");
    await go(page, "stacks/default/shop");
    await page.getByText("limited to these stacks: blog").first().waitFor();
  });

  test("follows a rollout's receipts and waves, and says on the grid that one has halted", async () => {
    const fleet = await fleetOn(await openHub());
    const page = await visit(fleet.hub, `rollouts/${await fleet.start({ lockstep: {} })}`);
    await page.getByText("0 of 3 receipts, not cleared").waitFor();
    await fleet.nodes[0].certify();
    await askNow(page);
    await page.getByText("1 of 3 receipts, not cleared").waitFor();
    await fleet.control("abort");
    await fleet.status();
    const id = await fleet.start({ waves: { sizes: "1,100%" } });
    await page.getByRole("link", { name: "Rollouts" }).click();
    await page.getByRole("link", { name: id }).waitFor();
    await expectGoodLooks(page, "rollouts");
    await page.getByRole("link", { name: id }).click();
    await page.getByText("0 of 1 node healthy").waitFor();

    await fleet.nodes[0].fail();
    await fleet.status();
    await fleet.nodes[0].tick();
    expect((await fleet.status()).state).toBe("halted");
    await go(page, "");
    await page.getByRole("link", { name: "3 healthy" }).first().waitFor();
    await page.getByRole("link", { name: "1 stack in trouble" }).click();
    await section(page, "Stacks").getByText("rollout halted").waitFor();
    await page
      .locator(".notice", { hasText: "halted" })
      .getByRole("link", { name: "Rollout of shop in default" })
      .click();
    await page.getByText("0 of 1 node succeeded").waitFor();
    await page.getByRole("group", { name: "The last lines on a" }).getByText("the log").waitFor();
    await expectGoodLooks(page, "rollout");

    await publish(fleet.hub, await bundleOf("mended"));
    expect((await fleet.hub.ok("GET", "/v1/fleet/grid")).rollouts).toEqual([]);
  });

  test("keeps long names, the node column and the filtered column readable on a phone", async () => {
    const hub = await openHub();
    const long = ["1", "2"].map((end) => `warehouse-scanner-gateway.rack-17.frankfurt-east.example.com-0${end}`);
    const nodes = [];
    for (const name of long) nodes.push(await addNode(hub, name));
    await publishAll(hub, "1", ["alpha", "beta", "gamma", "delta"]);
    for (const node of nodes) await node.tick();
    await publishAll(hub, "1", ["zulu"], { nodes: [long[0]] });
    hub.advance(600_000);
    await nodes[0].checkin();
    const page = await visit(hub, "", PHONE);
    const grid = page.locator(".grid");
    await grid.evaluate((table) => table.scrollIntoView());
    expect(await names(page)).toEqual(long.toReversed());
    for (const part of await grid.locator("tbody th :is(a, .badge)").all()) expect(await isInView(part)).toBe(true);
    expect(await grid.locator("tbody .badge").allTextContents()).toEqual(["offline"]);

    await grid.evaluate((table) => table.parentElement.scrollTo(130, 0));
    expect(await isInView(grid.getByRole("columnheader", { name: "Node" }))).toBe(true);
    await page.getByLabel("State", { exact: true }).selectOption("pending");
    await eventually(() => names(page)).toEqual([long[0]]);
    await grid.evaluate((table) => table.parentElement.scrollIntoView());
    expect(await isInView(grid.getByLabel(/^zulu on .*: pending/).locator("b"))).toBe(true);
  });

  test("finds a label exactly, has one filter for all trouble, and keeps filters through a stack's header", async () => {
    const { hub, nodes } = await troubled();
    for (const [name, rack] of [
      ["d", "r1"],
      ["e", "r10"],
      ["f", "r19"],
    ])
      nodes.push(await addNode(hub, name, { labels: { rack } }));
    for (const node of nodes.slice(3)) await node.tick();
    hub.advance(600_000);
    for (const node of nodes.slice(0, -1)) await node.checkin();
    const failedRun = { started_at: 1, ended_at: 2, ok: false, exit_code: null, detail: "No room." };
    nodes[0].stacks.get("shop").runs = [
      { kind: "backup", name: "backup", next_at: 3, good_at: Date.now() - 7_200_000, last: failedRun },
    ];
    await nodes[0].checkin();
    await hub.ok("POST", "/v1/invite/claim", claimOf((await inviteTo(hub)).secret), { token: null });
    const page = await visit(hub);
    await page.getByText("Not approved yet: web").waitFor();
    await page.getByRole("link", { name: "3 nodes in trouble" }).click();
    await eventually(() => names(page)).toEqual(["b", "f", "a"]);
    expect(await section(page, "Stacks").innerText()).toMatch(
      /shop\s+failed\s+1 failed, 1 offline, 4 healthy.*2h ago.*web exited.*backup failed/s,
    );
    await expectGoodLooks(page, "fleet");

    await page.getByLabel("Find nodes").fill("rack=r1*");
    await eventually(() => names(page)).toEqual(["f"]);
    await page.getByRole("columnheader").getByRole("link", { name: "shop" }).click();
    await eventually(() => page.url()).toMatch(/#\/\?stack=shop&state=trouble&q=rack%3Dr1\*$/);
    await page.getByLabel("Find nodes").fill("rack=r1");
    await page.getByRole("link", { name: "Clear the filters" }).click();
    await eventually(() => names(page)).toHaveLength(6);
    await page.getByLabel("Find nodes").fill("rack=r1");
    await eventually(() => names(page)).toEqual(["d"]);
  });

  test("works by keyboard, and keeps the focus on a row that moves", async () => {
    const { hub, nodes } = await troubled();
    const page = await visit(hub);
    await page.getByLabel("shop on b: failed").waitFor();
    await press(page, "/", "Enter");
    await eventually(() => focused(page)).toBe("b");
    await press(page, "ArrowRight");
    expect(await focused(page)).toMatch(/^shop on b: failed/);
    await nodes[1].tick();
    await askNow(page);
    await eventually(() => names(page)).toEqual(["a", "b", "c"]);
    expect(await focused(page)).toMatch(/^shop on b: healthy/);
    await press(page, "ArrowDown", "ArrowLeft", "Enter");
    await section(page, "Last reports").waitFor();
    expect(await focused(page)).toBe("c");
    await page.goBack();
    await eventually(() => page.evaluate(() => document.activeElement.getAttribute("href"))).toBe("#/nodes/c");
    // Enter comes before the answer to what was typed.
    await press(page, "/", "-", "b", "Enter");
    await eventually(() => focused(page)).toBe("b");
  });

  test("shows markup and escape codes in names and logs as text", async () => {
    const odd = `${HOSTILE}\u202e\u001b[2J${"unbroken".repeat(40)}`;
    const { hub, nodes } = await troubled(odd);
    const { desired_sha: sha, generation } = await nodes[1].directive();
    await nodes[1].report({ sha, generation, result: "failed", work: "deploy", detail: odd, log_tail: `log ${odd}` });
    nodes[1].stacks.get("shop").containers = [{ name: HOSTILE, service: HOSTILE, image: HOSTILE, state: "running" }];
    await nodes[1].checkin({ host: { hostname: HOSTILE, os: "Debian 13" } });
    await hub.ok("POST", "/v1/nodes/b/labels", { set: { note: HOSTILE } });
    const page = await visit(hub, "nodes/b");
    const shown = `${HOSTILE}\\u202e\\u001b[2J`;
    await page.getByLabel("The log of shop").getByText(`log ${shown}`).waitFor();
    await expectGoodLooks(page, "node");
    for (const [hash, texts] of [
      ["nodes/b", ["Debian 13", shown]],
      ["stacks/default/shop?node=b", ["failed on", shown]],
      ["events", ["stack.failed", shown]],
      ["", [`note=${HOSTILE}`]],
      [`nodes/${encodeURIComponent(HOSTILE)}`, ["%3Cimg"]],
    ] as const) {
      await go(page, hash);
      for (const text of texts) await page.getByText(text).first().waitFor();
      expect(await page.locator("main img, main script").count()).toBe(0);
    }
    const markup = page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<i>"));
    page.removeAllListeners("console");
    await expect(markup).rejects.toThrow(/TrustedHTML/);
  });

  test("filters the events, and pages back to the first", async () => {
    const { hub } = await troubled();
    const page = await visit(hub, "events");
    const rows = page.locator("tbody tr");
    await page.getByLabel("Least level").selectOption("error");
    await eventually(() => rows.allInnerTexts()).toEqual([expect.stringContaining("stack.failed")]);
    await expectGoodLooks(page, "events");
    await page.getByLabel("Node", { exact: true }).fill("a");
    await press(page, "Enter");
    await page.getByText("No event matches.").waitFor();

    await hub.hub.write([], async (tx) => {
      for (let at = 0; at < 130; at++) tx.event({ actor: "eve", kind: "stack.frozen", detail: `Number ${at}.` });
    });
    await go(page, "events?actor=eve");
    await page.getByRole("link", { name: "Older" }).click();
    await eventually(() => rows.count()).toBe(30);
    expect([await rows.first().innerText(), await rows.last().innerText()]).toEqual([
      expect.stringContaining("Number 29."),
      expect.stringContaining("Number 0."),
    ]);
    expect(await page.getByRole("link", { name: "Older" }).count()).toBe(0);
  });

  test("pages a large fleet, returns to where the reader was, and ends no table in rows that cannot be reached", async () => {
    const { hub, nodes } = await troubled();
    await publishAll(hub, "1", ["s1", "s2", "s3", "s4", "s5"], { nodes: ["c"] });
    nodes[2].stacks.get("shop").containers = Array.from({ length: 120 }, (_, at) => ({ ...WEB, name: `web-${at}` }));
    await nodes[2].checkin();
    await cloneNode(hub, "a", 297);
    const page = await visit(hub);
    await page.getByRole("button", { name: "Show 1 more stack" }).click();
    await eventually(() => section(page, "Stacks").locator("tbody tr").count()).toBe(6);
    expect([(await names(page)).length, (await names(page))[0]]).toEqual([100, "b"]);
    await page.locator(".grid tbody th a").last().scrollIntoViewIfNeeded();
    await page.getByText("Next", { exact: true }).click();
    await eventually(() => focused(page)).toBe("node-00097");
    expect(await isInView(page.locator(":focus"))).toBe(true);

    const far = page.locator(".grid").getByText("node-00170");
    await far.click();
    await heading(page, "node-00170").waitFor();
    await page.goBack();
    await eventually(() => focused(page)).toBe("node-00170");
    expect(await isInView(far)).toBe(true);

    await go(page, "nodes/c");
    await page.getByText("Show 20 more rows").click();
    await page.getByText("web-119").waitFor();
  });
});
