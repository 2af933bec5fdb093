import { createHmac } from "node:crypto";
import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { Webhook } from "standardwebhooks";
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { measureFolder } from "../../../src/bundle/pack.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { tugdArgv } from "../../lab/cli.ts";
import { type GitServer, startGitServer, startSshServer } from "../../lab/git.ts";
import { describeWith, tempDir, until, workersPostgres } from "../../lab/index.ts";
import { startReceiver } from "../../platform/notify/receivers.ts";
import { type HubOptions, openTestHub, type TestHub } from "../harness.ts";
import { fleetScene, fleetYaml, stackFiles } from "../sync/support.ts";

let server: GitServer;
let repos = 0;
const hubs: TestHub[] = [];
beforeAll(async () => {
  server = await startGitServer();
});
afterEach(() => Promise.all(hubs.splice(0).map((hub) => hub.close())));
afterAll(() => server.stop());

/** The hub gives its reader no variables, and so no code cache that lasts. */
const program = ["env", `CACHE_DIRECTORY=${tempDir()}`, ...tugdArgv([])];

async function open(options: HubOptions = {}) {
  return hubs[hubs.push(await openTestHub({ program, ...options })) - 1];
}

/** A fleet, and a repository whose first commit has `shop`. */
async function sourceScene(options: HubOptions = {}) {
  const scene = await fleetScene(await open(options));
  const repo = await server.addRepo(`repo-${++repos}`);
  const first = await repo.commit("Add the shop", {
    ...stackFiles("shop", "1"),
    "fleet.yaml": fleetYaml({ shop: {} }),
  });
  const { hub } = scene;
  return {
    ...{ ...scene, repo, first },
    add: (more = {}) =>
      hub.ok("POST", "/v1/sources", { name: "ops", url: repo.url, ca: server.ca, envs: ["default"], ...more }),
    look: (name = "ops") => hub.ok("POST", `/v1/sources/${name}/sync`),
    view: async () => (await hub.ok("GET", "/v1/sources")).sources[0],
    told: async () =>
      (await scene.events()).map(({ kind }) => kind).filter((kind) => /^source\.(failed|working)/.test(kind)),
    shaOf: async (stack = "shop") => (await measureFolder(join(repo.dir, stack), { stack }, systemDisk)).sha,
  };
}

describeWith(["git"], "a source", () => {
  test("is polled, gives the bundle that a clone gives, keeps a rollback, and shows its password nowhere", async () => {
    const { hub, repo, ...scene } = await sourceScene();
    const added = await scene.add();
    expect(await scene.look()).toMatchObject({ state: "synced", commit: { id: scene.first, branch: "main" } });
    const one = await scene.shaOf();
    await scene.settle();

    const id = await repo.commit("Two", stackFiles("shop", "2"));
    hub.advance(61_000);
    hub.hub.bus.deliver("sources");
    await until(async () => (await scene.view()).commit.id === id);
    expect((await scene.given()).a).toBe(await scene.shaOf());
    await scene.settle();
    await scene.order("rollback");
    await repo.commit("Other work", { "README.md": "" });
    expect(await scene.look()).toMatchObject({ commit: { subject: "Other work" }, drift: [{ stack: "shop" }] });
    expect((await scene.given()).a).toBe(one);

    const fetches = server.requests.length;
    await scene.look();
    expect(server.requests.length - fetches).toBeLessThanOrEqual(2);
    const rows = await hub.hub.db.selectFrom("sources").selectAll().execute();
    expect(JSON.stringify([added, await scene.view(), await scene.events(), rows])).not.toContain(server.password);
  });

  test("is woken by a signed webhook of each kind, and by no other", async () => {
    const { hub, ...scene } = await sourceScene();
    const { webhook_secret: secret } = await scene.add({ every_s: 86_400 });
    const body = '{"ref": "refs/heads/main"}';
    const hex = (key: string) => createHmac("sha256", key).update(body).digest("hex");
    const standard = (key: string, at: Date) => ({
      ...{ "webhook-id": "1", "webhook-timestamp": String(Math.floor(+at / 1000)) },
      "webhook-signature": new Webhook(key).sign("1", at, body),
    });
    const kinds = (key: string) => [
      { "x-hub-signature-256": `sha256=${hex(key)}` },
      { "x-gitea-signature": hex(key) },
      { "x-gitlab-token": key },
      standard(key, new Date()),
    ];
    const send = async (headers, name = "ops") =>
      (await hub.call("POST", `/v1/sources/${name}/webhook`, body, { token: null, headers })).status;
    for (const headers of [{}, ...kinds(`whsec_${btoa("another")}`), standard(secret, new Date(0))])
      expect(await send(headers)).toBe(401);
    expect(await send(kinds(secret)[0], "none")).toBe(401);
    await scene.look();
    const id = await scene.repo.commit("Pushed");
    for (const headers of kinds(secret)) expect(await send(headers)).toBe(204);
    await until(async () => (await scene.view()).commit.id === id);
  });

  test("changes nothing for a bad commit, tells of it once, and of its end", async () => {
    const { hub, repo, ...scene } = await sourceScene();
    const receiver = await startReceiver();
    onTestFinished(receiver.close);
    await hub.ok("POST", "/v1/channels", { name: "ops", url: receiver.url });
    await scene.add();
    await scene.look();
    const specs = await scene.specs();
    const bad = await repo.commit("Typo", {
      ...stackFiles("shop", "2"),
      "fleet.yaml": fleetYaml({ shop: { lables: {} } }),
    });
    const failure = {
      commit: bad,
      code: "FLEET_INVALID",
      detail: expect.stringMatching(/^fleet.yaml, line 6: .*`labels`/),
    };
    for (let again = 0; again < 2; again++)
      expect(await scene.look()).toMatchObject({ state: "failed", commit: { id: scene.first }, failure });
    expect(await scene.specs()).toEqual(specs);
    await until(() => {
      hub.advance(3000);
      hub.hub.bus.deliver("notify");
      return receiver.items().length > 0;
    });
    expect(receiver.items()).toMatchObject([{ kind: "source.failed", details: [expect.stringContaining("line 6")] }]);

    await repo.git("reset", "--hard", "HEAD^");
    expect([(await scene.look()).state, await scene.told()]).toEqual(["synced", ["source.failed", "source.working"]]);
  });

  test("has a deployer's rights in its environments, prunes only its own, and goes on once a refusal has ended", async () => {
    const { hub, repo, ...scene } = await sourceScene();
    await hub.ok("POST", "/v1/envs", { env_id: "prod" });
    scene.write(stackFiles("blog", "1"));
    await scene.sync({ blog: {} });
    await scene.add({ prune: true });
    await scene.look();
    const specs = await scene.specs();
    const withProd = fleetYaml({ shop: {} }, {}, { prod: { stacks: { shop: { path: "./shop" } } } });
    for (const files of [
      { "fleet.yaml": withProd },
      { "fleet.yaml": fleetYaml({ shop: {} }, { nodes: { a: { labels: { role: "db" } } } }) },
      { "fleet.yaml": fleetYaml({ shop: { nodes: ["a"], single_owner: true } }) },
      { "fleet.yaml": fleetYaml({ shop: {} }), ...stackFiles("shop", "1", "allow_privileged: true") },
    ]) {
      await repo.commit("More", files);
      expect((await scene.look()).failure).toMatchObject({ code: "FORBIDDEN" });
    }
    expect(await scene.specs()).toEqual(specs);

    await scene.order("freeze");
    await repo.commit("Two", { ...stackFiles("shop", "2"), "fleet.yaml": withProd });
    await scene.add({ prune: true, skip_other_envs: true, replace: true });
    expect(await scene.look()).toMatchObject({ state: "waiting", failure: { code: "STACK_FROZEN" } });
    await scene.order("unfreeze");
    expect([(await scene.look()).state, (await scene.given()).a]).toEqual(["synced", await scene.shaOf()]);
    expect((await scene.sync(undefined, { prune: true })).changed).toBe(false);
    await scene.add({ name: "twin", skip_other_envs: true });
    expect((await scene.look("twin")).failure.detail).toMatch(/The source ops has it too/);

    await repo.commit("Remove the shop", { "fleet.yaml": fleetYaml({}) });
    await scene.look();
    expect([(await scene.given()).a, (await scene.given("blog")).a]).toEqual([null, expect.any(String)]);
  });

  test("brings submodules from its own server, and from nowhere else", async () => {
    const { repo, ...scene } = await sourceScene();
    const theme = await server.addRepo("theme");
    await theme.commit("Red", { "site.css": "red" });
    await repo.git("submodule", "--quiet", "add", "../theme", "shop/theme");
    await repo.commit("Add the theme");
    await theme.commit("Blue, which the shop does not have yet", { "site.css": "blue" });
    await scene.add();
    expect([(await scene.look()).failure, (await scene.given()).a]).toEqual([null, await scene.shaOf()]);

    const marker = join(tempDir(), "ran");
    for (const url of [theme.dir, `file://${theme.dir}`, `ext::touch ${marker}`, "https://localhost:1/theme"]) {
      await repo.commit("Move the theme", { ".gitmodules": `[submodule "t"]\npath = shop/theme\nurl = ${url}\n` });
      expect((await scene.look()).failure, url).toMatchObject({ code: "SOURCE_INVALID" });
    }
    expect(existsSync(marker)).toBe(false);
  });

  test("gets nothing of the hub's run or read, by a hook, a filter, a path or a link", async () => {
    const { repo, ...scene } = await sourceScene();
    const outside = tempDir({ ...stackFiles("app", "private-text"), "private.txt": "private-text: [" });
    const marker = join(outside, "ran");
    const hook = { content: `#!/bin/sh\ntouch ${marker}\n`, mode: 0o755 };
    await repo.commit("Hooks and filters", {
      ".gitattributes": "* filter=mark\n",
      ".gitconfig": `[filter "mark"]\nsmudge = touch ${marker}\n[core]\nhooksPath = hooks\n`,
      "hooks/post-checkout": hook,
      // It is not YAML, so reading it would fail the commit. Whether a node may is for the node to judge.
      "shop/compose.override.yaml": `include: [${outside}/private.txt]`,
    });
    await scene.add();
    expect([(await scene.look()).state, existsSync(marker)]).toEqual(["synced", false]);
    const [specs, start] = [await scene.specs(), await repo.git("rev-parse", "HEAD")];

    const link = (target: string, path: string) => async () => {
      if (existsSync(join(repo.dir, path))) await repo.git("rm", "-r", "--quiet", path);
      symlinkSync(join(outside, target), join(repo.dir, path));
      return {};
    };
    for (const prepare of [
      async () => ({ "fleet.yaml": fleetYaml({ shop: { path: join(outside, "app") } }) }),
      async () => ({ "fleet.yaml": fleetYaml({ shop: { path: `${"../".repeat(20)}${outside}/app` } }) }),
      link("private.txt", "fleet.yaml"),
      link("app", "shop"),
      link("private.txt", "shop/tugd.yaml"),
      link("private.txt", "shop/.env"),
      link("private.txt", "shop/notes.txt"),
    ]) {
      await repo.git("reset", "--quiet", "--hard", start);
      await repo.commit("Reach out", await prepare());
      const view = await scene.look();
      expect(view.state, String(prepare)).toBe("failed");
      expect(view.failure.detail).not.toMatch(/private-text|tugd-source/);
    }
    expect(await scene.specs()).toEqual(specs);
  });

  test("is held to its limits of size and time, and a short outage is not worth a message", async () => {
    const { hub, repo, ...scene } = await sourceScene({ limits: { source_bytes: 2_000_000 } });
    await scene.add();
    await scene.look();
    server.stop();
    expect([(await scene.look()).failure.code, await scene.told()]).toEqual(["SOURCE_UNAVAILABLE", []]);
    hub.advance(6 * 60_000);
    await scene.look();
    expect(await scene.told()).toEqual(["source.failed"]);
    await server.restart();

    const random = crypto.getRandomValues(Buffer.alloc(60_000));
    for (const content of [
      Buffer.alloc(3_000_000),
      Buffer.concat(Array.from({ length: 50 }, () => crypto.getRandomValues(Buffer.from(random)))),
    ]) {
      await repo.commit("Large", { large: content });
      expect((await scene.look()).failure.detail).toMatch(/past the limit of 2000000 bytes/);
    }
    Object.assign(hub.hub.settings.limits, { source_s: 1 });
    server.hangs = true;
    onTestFinished(() => void Object.assign(server, { hangs: false }));
    await hub.call("POST", "/v1/sources/ops/sync");
    await until(async () => /took more than 1 s/.test((await scene.view()).failure.detail));
  });

  test("takes only the address of a server, and says what a wrong password or branch is", async () => {
    const { hub, repo, ...scene } = await sourceScene();
    for (const url of [
      repo.dir,
      `file://${repo.dir}`,
      "ext::true",
      "-u/x",
      "ssh://-x/y",
      "http://git.example.invalid/x",
    ])
      expect((await hub.call("POST", "/v1/sources", { name: "ops", url })).status, url).toBe(422);
    for (const [more, detail] of [
      [{ url: repo.url.replace(server.password, "wrong") }, /Authentication failed.*USER:TOKEN/],
      [{ ca: undefined }, /--ca FILE/],
      [{ branch: "mian" }, /no branch mian/],
      [{ file: "fleet.yml" }, /no file fleet.yml/],
    ] as const) {
      await scene.add({ ...more, replace: true });
      expect((await scene.look()).failure.detail).toMatch(detail);
    }
  });

  test("goes with its environment", async () => {
    const { hub, ...scene } = await sourceScene();
    await hub.ok("POST", "/v1/envs", { env_id: "trial" });
    await scene.add({ envs: ["trial"] });
    await hub.ok("DELETE", "/v1/envs/trial");
    expect(await scene.view()).toBeUndefined();
  });
});

describeWith(["ssh"], "a source on SSH", () => {
  test("is read with the hub's deploy key, from the server that it has first met", async () => {
    const [{ hub, repo, ...scene }, ssh] = [await sourceScene(), await startSshServer()];
    onTestFinished(ssh.stop);
    const source = { url: ssh.urlOf(repo), ca: undefined };
    const { deploy_key } = await scene.add(source);
    expect((await scene.look()).failure.detail).toMatch(/Permission denied.*deploy key/);
    ssh.allow(deploy_key);
    expect([(await scene.look()).failure, (await scene.given()).a]).toEqual([null, await scene.shaOf()]);

    await ssh.changeHostKey();
    expect((await scene.look()).failure.detail).toMatch(/not the one that the source knows/);
    await scene.add({ ...source, known_hosts: ssh.knownHosts(), replace: true });
    expect(await scene.look()).toMatchObject({ state: "synced", deploy_key });
    expect(readFileSync(join(hub.dataDir, "hub.db"), "latin1")).not.toContain("OPENSSH PRIVATE KEY");
  });
});

describeWith(["git", "postgres"], "a source on two hubs", () => {
  test("is synced once", async () => {
    const postgres = await workersPostgres();
    const { hub, repo, ...scene } = await sourceScene({ databaseUrl: await postgres.createDatabase() });
    const other = await open(hub.same);
    await scene.add();
    await repo.commit("Other work");
    const views = await Promise.all([scene.look(), other.ok("POST", "/v1/sources/ops/sync")]);
    expect(views).toMatchObject([{ state: "synced" }, { state: "synced" }]);
    expect((await scene.events()).filter(({ kind }) => kind === "stack.published")).toHaveLength(1);
  });
});
