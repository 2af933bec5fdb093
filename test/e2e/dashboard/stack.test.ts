import { expect, onTestFinished, test } from "vitest";
import { addNode, bundleOf, publish, stackPath, type WireNode } from "../../hub/fleet.ts";
import type { TestHub } from "../../hub/harness.ts";
import { fleetOn } from "../../hub/rollouts/support.ts";
import { fleetScene } from "../../hub/sync/support.ts";
import { describeWith, image, lean, oneOf, startHost, succeeded, tempDir, until, withRestic } from "../../lab/index.ts";
import {
  begin,
  buttonOf,
  carryOut,
  closeDialog,
  confirm,
  confirmButton,
  dialogOf,
  dryRunOf,
  openTab,
  outcomeOf,
  press,
  sectionOf,
} from "./acting.ts";
import { askNow, eventually, expectGoodLooks, focused, go, HOSTILE, PHONE, shoot, useDashboard } from "./browser.ts";

const SHOP = stackPath();
const HOME = "stacks/default/shop";
const MORE = { isBehindMore: true };
/** A proof and a second restore take several seconds each, so only the soak has them. */
const IS_THOROUGH = oneOf([false, true], false).includes(true);
const HOUR_MS = 3_600_000;
const [OLD_IMAGE, NEW_IMAGE] = ["1", "2"].map((digit) => `sha256:${digit.repeat(64)}`);
const SETTINGS = `vars: [SITE]
secrets: {DB_PASSWORD: {path: shop/db}}
schedules: {invoices: {service: web, cron: "0 6 * * 1", timezone: UTC}}
`;
const short = ({ sha }: { sha: string }) => sha.slice(0, 12);

/** Checks in as a node on the timer. It takes no tasks, and has carried out its spec unless `attempt` says otherwise. */
async function tell(
  node: WireNode,
  attempt?: object,
  { usage = { cpus: 2, load: 0.4, memory_percent: 41, disk_percent: 63 }, ...more } = {},
) {
  const host = { host: { supports: ["specs", "pins", "pull", "schedules"], interval_s: 30, usage } };
  const spec = (await node.checkin(host)).specs.find(({ stack }) => stack === "shop");
  const [sha, { generation }] = [spec.revision.sha ?? null, spec];
  const before = node.stacks.get("shop");
  const running = attempt
    ? before.running
    : sha && { sha, generation, release_id: `release-${generation}`, health: "healthy" };
  const containers = ["db", "web"].map((service) => ({
    name: `shop-${service}-1`,
    service,
    image: "busybox",
    state: "running",
    health: "healthy",
  }));
  node.stacks.set("shop", {
    ...{ name: "shop", applied_sha: running?.sha ?? null, generation, running, containers: running ? containers : [] },
    attempt: { sha, generation, state: "succeeded", ...attempt },
    ...more,
  });
  return (await node.checkin(host)).specs[0];
}

async function release(hub: TestHub, version: number, subject: string) {
  const bundle = await bundleOf(`${version}`, { "tugd.yaml": SETTINGS });
  const commit = {
    id: `${version}`.repeat(40),
    branch: "main",
    subject,
    author: "Ada",
    dirty: false,
    committed_at: version,
  };
  return { ...bundle, ...(await publish(hub, bundle, { commit })) };
}

const specsOf = async (hub: TestHub, env = "default") =>
  (await hub.ok("GET", `${stackPath("shop", env)}/nodes`)).nodes.map(({ desired_sha }) => desired_sha);
const kindsOf = async (hub: TestHub) => (await hub.ok("GET", `${SHOP}/history`)).changes.map(({ kind }) => kind);

describeWith(["chromium"], "a stack's page", () => {
  const { openHub, visit } = useDashboard();

  /** `shop` on two nodes, with two releases behind it. */
  async function shop() {
    const hub = await openHub();
    const nodes = [await addNode(hub, "web-1"), await addNode(hub, "web-2")];
    await hub.ok("PUT", "/v1/envs/default/secrets", { path: "shop/db", value: "the-first-password" });
    await hub.ok("POST", "/v1/envs/default/vars", { values: { SITE: "Berlin" } });
    const settle = async (): Promise<void> => {
      for (const node of nodes) await tell(node);
    };
    const releases = [];
    for (const [at, subject] of ["Open the shop", "Add the cart"].entries()) {
      releases.push(await release(hub, at + 1, subject));
      await settle();
      for (let step = 0; step < 6; step++) {
        hub.advance(0.9 * HOUR_MS);
        for (const node of nodes) await node.call("POST", "/v1/auth/token/renew-self");
        const usage = {
          cpus: 2,
          load: 0.2 + ((step * 5) % 7) / 5,
          memory_percent: 35 + 5 * step,
          disk_percent: 55 + 6 * at + step,
        };
        await tell(nodes[0], undefined, { usage });
      }
    }
    await settle();
    return { hub, nodes, releases, settle };
  }

  test("leads from a failed deploy to its cause and its rollback, which a double click and a stale page do not repeat", async () => {
    const { hub, nodes, releases, settle } = await shop();
    const bad = await release(hub, 3, `Speed the cart up ${HOSTILE}`);
    await tell(nodes[0], { state: "working", step: "pulling" });
    const page = await visit(hub, HOME, PHONE);
    const step = page.getByRole("list", { name: "The steps on web-1" }).locator("[aria-current]");
    await eventually(() => step.innerText()).toBe("Images");
    await page
      .getByRole("img", { name: /^Memory of web-1 in the last day: now 41%, at most 55%, 2 deploys/ })
      .waitFor();

    const failure = { state: "failed", step: "health", code: "UNHEALTHY", detail: "web exited with 1." };
    await tell(nodes[0], failure);
    const cause = `panic: no such table ${HOSTILE}\u001b[2J`;
    await nodes[0].report({
      ...failure,
      sha: bad.sha,
      generation: bad.generation,
      result: "failed",
      work: "deploy",
      cause,
      log_tail: cause,
      running_sha: releases[1].sha,
    });
    const ended = { started_at: Date.now(), ended_at: Date.now(), ok: true, exit_code: 0, detail: "" };
    await tell(
      nodes[1],
      { state: "working", step: "job", detail: "migrate" },
      { runs: [{ kind: "schedule", name: "invoices", next_at: Date.now() + 99 * HOUR_MS, last: ended }] },
    );
    await askNow(page);
    const failures = sectionOf(page, "Failures");
    await failures.getByText(`no such table ${HOSTILE}\\u001b[2J`).waitFor();
    const remedy = await buttonOf(failures, "Roll back").boundingBox();
    expect(remedy.y + remedy.height).toBeLessThan(PHONE.viewport.height);
    await page.getByText("0 6 * * 1").waitFor();
    expect(await page.locator("main img, main script").count()).toBe(0);
    await expectGoodLooks(page, "stack");

    await press(failures, "Roll back");
    await dryRunOf(page)
      .getByText(`${short(releases[1])}, from 2222222 "Add the cart"`)
      .waitFor();
    expect(await specsOf(hub)).toEqual([bad.sha, bad.sha]);
    await expectGoodLooks(page, "roll-back");
    await confirmButton(page).dblclick();
    await outcomeOf(page).getByText("Ordered for 2 nodes").waitFor();
    await closeDialog(page);
    await settle();
    expect(await kindsOf(hub)).toEqual(["rollback", "publish", "publish", "publish"]);

    await askNow(page);
    await failures.waitFor({ state: "detached" });
    await begin(page, "Roll back");
    await confirmButton(page).waitFor();
    const mended = await release(hub, 4, "Mend the cart");
    expect(await confirm(page, short(releases[0]))).toContain("has changed since you looked. Nothing was done.");
    await shoot(page, "stale");
    await closeDialog(page);
    expect(await focused(page)).toBe("Roll back");
    expect(await specsOf(hub)).toEqual([mended.sha, mended.sha]);
  });

  test("sets a var and a secret, takes an image, compares, freezes, promotes, and takes down and up", async () => {
    const { hub, nodes, releases, settle } = await shop();
    await hub.ok("POST", "/v1/envs", { env_id: "staging", production: false });
    await addNode(hub, "stage-1", { env: "staging" }).then((node) =>
      node.checkin({ host: { supports: ["pins", "schedules"] } }),
    );
    await hub.ok("PUT", "/v1/envs/staging/secrets", { path: "shop/db", value: "another-password" });
    const tag = "busybox:latest";
    const pins = "/v1/agent/stacks/shop/pins";
    await nodes[0].call("POST", pins, { generation: releases[1].generation, found: { [tag]: { digest: OLD_IMAGE } } });
    await hub.ok("POST", "/v1/images/check", {});
    for (const node of nodes) {
      const asked = (await tell(node)).check_images;
      if (asked)
        await node.call("POST", "/v1/agent/stacks/shop/tags", { asked, tags: { [tag]: { digest: NEW_IMAGE } } });
    }
    const page = await visit(hub, HOME);
    const settled = async (kind: string): Promise<void> => {
      expect((await kindsOf(hub))[0]).toBe(kind);
      await settle();
      const { version } = await hub.ok("GET", SHOP);
      const seen = page.waitForResponse(
        async (reply) => reply.url().endsWith(SHOP) && (await reply.json().catch(() => ({}))).version === version,
      );
      await askNow(page).then(() => seen);
    };

    await page.getByText(`There is a newer image for ${tag}`).waitFor();
    await begin(page, "Update images");
    await carryOut(page, "From 111111111111 to 222222222222");
    await nodes[0].call("POST", pins, {
      generation: (await tell(nodes[0])).generation,
      found: { [tag]: { digest: NEW_IMAGE } },
    });
    await settled("refresh");

    await openTab(page, "Settings");
    await begin(page, "Set: Set SITE for shop in default");
    await page.getByLabel("Value").fill(HOSTILE);
    expect(await carryOut(page, "Will deploy the new value")).toContain("2 nodes will deploy it");
    await settled("vars");
    await begin(page, "Set: Set the secret DB_PASSWORD in default");
    await page.getByLabel("Value").fill("the-second\npassword");
    await dryRunOf(page).getByText("version 2").waitFor();
    await shoot(page, "secret");
    await carryOut(page, "It is used by shop");
    expect((await hub.ok("GET", "/v1/envs/default/secrets")).secrets).toMatchObject([{ version: 2 }]);
    await begin(page, "Deploy secrets");
    await carryOut(page, "Will read the secrets again");
    await settled("refresh");
    await expectGoodLooks(page, "settings");

    await openTab(page, "History");
    await page.getByRole("combobox", { name: "From" }).selectOption(`${releases[0].generation}`);
    const difference = sectionOf(page, "Difference");
    for (const text of ['+    command: [echo, "2"]', HOSTILE, "222222222222"])
      await difference.getByText(text).first().waitFor();
    expect(await page.content()).not.toMatch(/the-first|the-second/);
    await expectGoodLooks(page, "history");

    await begin(page, "Freeze", MORE);
    await carryOut(page, "It takes only a rollback");
    expect((await hub.ok("GET", SHOP)).frozen).toBe(true);
    await begin(page, "Unfreeze");
    await carryOut(page, "It takes publishes");
    await buttonOf(page, "Freeze").waitFor();
    await begin(page, "Promote");
    await confirm(page, "stage-1");
    expect(await specsOf(hub, "staging")).toEqual([releases[1].sha]);

    await page.getByRole("link", { name: "Go to staging" }).press("Enter");
    await page.getByText("in staging", { exact: true }).waitFor();
    await begin(page, "Take down", MORE);
    await page.getByLabel("Also delete its volumes").press("Space");
    const name = page.getByLabel("Type shop to go on");
    await name.fill("sho");
    await name.press("Enter");
    await expectGoodLooks(page, "purge");
    expect(await specsOf(hub, "staging")).toEqual([releases[1].sha]);
    await name.fill("shop");
    await carryOut(page, "Will be down");
    expect((await hub.ok("GET", "/v1/events?env=staging")).events.at(-1).detail).toContain("Ordered down and purged");
    await begin(page, "Bring up");
    await carryOut(page, short(releases[1]));
    expect(await specsOf(hub, "staging")).toEqual([releases[1].sha]);
  });

  test("steers a rollout, and tells a token what it may not do and why", async () => {
    const fleet = await fleetOn(await openHub());
    const id = await fleet.start({ waves: { sizes: "1,100%" } });
    await fleet.status();
    const { token } = await fleet.hub.ok("POST", "/v1/tokens", { name: "oncall", role: "operator" });
    const page = await visit(fleet.hub, HOME, { token, ...PHONE });

    await begin(page, "Pause the rollout");
    expect(await carryOut(page, "No further node gets it")).toContain("The rollout is paused");
    await eventually(() => buttonOf(page, "Resume the rollout").getAttribute("aria-disabled")).toBe("true");
    await press(page, "More");
    await shoot(page, "denied");
    await begin(page, "Resume the rollout");
    await dialogOf(page).getByText("This needs the role deployer; the token oncall has the role operator.").waitFor();
    expect(await dialogOf(page).getByRole("button").allInnerTexts()).toEqual(["Close"]);
    await closeDialog(page);
    await openTab(page, "Terminal");
    await page.getByText("This needs the role deployer").waitFor();

    const admin = await visit(fleet.hub, `rollouts/${id}`);
    await begin(admin, "Resume the rollout");
    expect(await carryOut(admin, "It goes on")).toContain("The rollout is running");
    await begin(admin, "Abort the rollout");
    await carryOut(admin, `Will run ${short(fleet.old)}`);
    expect((await fleet.status()).state).toMatch(/reverting|aborted/);
  });

  test("leads from an empty hub to a node and a publish, and then tells of drift and of what a change waits for", async () => {
    const hub = await openHub();
    const page = await visit(hub);
    const welcome = sectionOf(page, "Getting started");
    await welcome.getByText(`tugd login ${hub.url}`).waitFor();
    await buttonOf(page, "Add a node").waitFor();
    await expectGoodLooks(page, "welcome");

    await begin(page, "Add a node");
    await page.keyboard.type("a b");
    await dryRunOf(page).getByText("use up to 128 letters").waitFor();
    await page.getByLabel("Name").fill("a");
    await page.getByLabel("Labels").fill("role=web");
    await confirm(page, "Joins default");
    expect(await page.getByRole("group", { name: "The line to paste" }).innerText()).toMatch(/tugd\d+\./);
    await expectGoodLooks(page, "add-node");
    await closeDialog(page);
    await welcome.getByText("a has not checked in yet").waitFor();
    expect((await hub.ok("GET", "/v1/nodes")).nodes).toMatchObject([{ node_id: "a", labels: { role: "web" } }]);

    const scene = await fleetScene(hub);
    for (const node of Object.values(scene.nodes))
      await node.checkin({ host: { supports: ["specs", "waits", "needs"] } });
    await askNow(page);
    await welcome.getByText("a is online").waitFor();
    scene.write({
      "shop/compose.yaml": "services: {web: {image: busybox}}",
      "db/compose.yaml": "services: {db: {image: busybox}}",
    });
    await scene.sync({ db: { path: "./db" }, shop: { path: "./shop", needs: ["db"] } });
    await publish(hub, await bundleOf("by hand"), { nodes: ["c"] });
    await askNow(page);
    await welcome.waitFor({ state: "detached" });
    await go(page, HOME);
    await sectionOf(page, "Notices")
      .getByText(/on c, where the file has/)
      .waitFor();
    await sectionOf(page, "Notices").locator(".notice", { hasText: "waiting" }).getByText(/db/).first().waitFor();
    await shoot(page, "waiting");
  });

  describeWith(["engine", "restic"], "with a real node", () => {
    test("has live logs and a terminal, and restarts, pauses, snapshots, backs up and rolls back with data", async () => {
      const [hub, host] = await Promise.all([openHub(), startHost({ ...lean, buildx: false })]);
      onTestFinished(() => host.stop());
      succeeded(
        await host.tugd(["enroll"], {
          input: (await hub.ok("POST", "/v1/envs/default/nodes", { node_id: "db-1" })).join,
        }),
        "enroll",
      );
      await hub.ok("PUT", "/v1/envs/default/secrets", { path: "backup", value: "a-backup-password" });
      host.spawnTugd(["agent"], { env: withRestic(host.standaloneEnv) });
      const quiet = { image, init: true, network_mode: "none" };
      const backup = { repository: `${tempDir()}/repository`, password: "${KEY}" };
      const deploy = async (jobs: object = {}) => {
        const web = {
          ...quiet,
          environment: { ODD: HOSTILE },
          command: ["sh", "-c", 'printf "%s \\033[31mred\\033[0m\\n" "$$ODD"; exec sleep 600'],
        };
        const db = { ...quiet, command: ["sh", "-c", "echo db is up; exec sleep 600"], volumes: ["data:/data"] };
        const bundle = await bundleOf("", {
          "compose.yaml": JSON.stringify({ services: { web, db, ...jobs }, volumes: { data: {} } }),
          "tugd.yaml": JSON.stringify({
            settle_s: 0,
            jobs: Object.keys(jobs),
            secrets: { KEY: { path: "backup" } },
            backup,
          }),
        });
        await publish(hub, bundle);
        await healthyOn(bundle.sha);
        return bundle;
      };
      const healthyOn = (sha: string) =>
        until(async () => {
          const { states, running } = await hub.ok("GET", SHOP);
          return states.healthy === 1 && running[0].sha === sha;
        });
      const note = () => host.docker(["exec", "shop-db-1", "cat", "/data/note"]);
      const first = await deploy();
      const page = await visit(hub, HOME);
      const scripts = () =>
        page.evaluate(
          () => performance.getEntriesByType("resource").filter(({ name }) => /terminal.*js$/.test(name)).length,
        );
      await sectionOf(page, "Services")
        .getByText(/\d (K|M)iB/)
        .first()
        .waitFor();
      await shoot(page, "healthy");

      await openTab(page, "Logs");
      const log = page.getByRole("log");
      for (const text of [`${HOSTILE} red`, "db is up"]) await log.getByText(text).waitFor();
      await page.getByLabel("Search the logs").fill("IS UP");
      await eventually(() => log.locator("mark").allInnerTexts()).toEqual(["is up"]);
      await page.getByLabel("Search the logs").fill("");
      await expectGoodLooks(page, "logs");
      await page.getByRole("combobox", { name: "Service" }).selectOption("db");
      await eventually(() => log.innerText()).toMatch(/^[\d:]+ db db is up$/);
      await press(page, "Pause the logs");
      await begin(page, "Restart");
      await dialogOf(page).getByLabel("What").selectOption("db");
      expect(await confirm(page, "Restarts db, and")).toContain("done");
      await shoot(page, "restart");
      await closeDialog(page);
      await page.getByText("Paused, with 1 new line.").waitFor();
      expect(await log.getByText("db is up").count()).toBe(1);
      await press(page, "Follow the logs");
      await eventually(() => log.getByText("db is up").count()).toBe(2);

      await openTab(page, "Terminal");
      await buttonOf(page, "Open a terminal").waitFor();
      expect(await scripts()).toBe(0);
      await press(page, "Open a terminal");
      const screen = page.locator(".xterm-rows");
      await screen.getByText("#").first().waitFor();
      await page.keyboard.insertText("echo before >/data/note; printf '\\033[38;2;0;255;9m<b>%s\\033[0m\\n' $((6*7))");
      await page.keyboard.press("Enter");
      expect(await screen.getByText("<b>42").evaluate((span) => getComputedStyle(span).color)).toBe("rgb(0, 255, 9)");
      await expectGoodLooks(page, "terminal");
      await page.keyboard.insertText("yes flood | head -n 25000; echo calm$((6*7))");
      await page.keyboard.press("Enter");
      await screen.getByText("calm42").waitFor();
      await page.keyboard.press("Shift+Tab");
      expect(await focused(page)).toBe("Close the terminal");
      await press(page, "Ctrl-D");
      await page.getByText("It ended with the exit code 0.").waitFor();
      expect(await scripts()).toBe(1);

      await begin(page, "Pause", MORE);
      expect(await carryOut(page, "Leaves its containers as they are")).toContain("Paused");
      await begin(page, "Resume");
      expect(await carryOut(page, "Ends the pause")).toContain("done");

      await openTab(page, "Data");
      await begin(page, "Take a snapshot");
      expect(await carryOut(page, "Copies its data")).toContain("Took the snapshot");
      await sectionOf(page, "Snapshots").getByText("On request.").waitFor();
      await begin(page, "Back up");
      expect(await carryOut(page, "to its repository")).toContain("done");
      if (IS_THOROUGH) {
        await begin(page, "Prove the backup");
        expect(await carryOut(page, "apart from the stack")).toContain("done");
      }

      const second = await deploy({
        migrate: { ...quiet, command: ["sh", "-c", "echo after >/data/note"], volumes: ["data:/data"] },
      });
      expect(await note()).toContain("after");
      await askNow(page);
      await sectionOf(page, "Snapshots")
        .getByText(`Before ${short(second)}`)
        .waitFor();
      await sectionOf(page, "Backups").getByText(short(first)).first().waitFor();
      await expectGoodLooks(page, "data");
      await begin(page, "Roll back with data", MORE);
      await page.getByLabel("Type shop to go on").fill("shop");
      await shoot(page, "with-data");
      await carryOut(page, "Gets the data of the snapshot");
      await healthyOn(first.sha);
      expect(await note()).toContain("before");
      if (!IS_THOROUGH) return;

      await askNow(page);
      await page.getByRole("row", { name: "What a restore or a move replaced" }).getByRole("button").press("Enter");
      await page.getByLabel("Type shop to go on").fill("shop");
      await carryOut(page, "Gets the data of the snapshot");
      await healthyOn(second.sha);
      expect(await note()).toContain("after");
    });
  });
});
