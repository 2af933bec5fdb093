import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { addNode } from "../../hub/fleet.ts";
import { serveOnLoopback } from "../../hub/placement/scene.ts";
import { type Env, isolatedEnv, spawnTugd, tugdPath } from "../../lab/cli.ts";
import { type Hub, startHub, tempDir, tugd, until } from "../../lab/index.ts";
import { run } from "../../lab/process.mjs";
import { startProvider } from "../../lab/provider.ts";

let hub: Hub;

beforeAll(async () => {
  hub = await startHub();
});

/** A machine with its own home, and no TUGD_HUB or TUGD_TOKEN. */
function laptop() {
  const home = tempDir();
  const env = isolatedEnv(home);
  return {
    env,
    file: join(home, ".config/tugd/contexts.yaml"),
    tugd: (line: string, { input, ...more }: Env = {}) => tugd(line.split(" "), { input, env: { ...env, ...more } }),
    sh: (script: string) =>
      run(["bash", "-c", `tugd() { "${process.execPath}" "${tugdPath}" "$@"; }\n${script}`], { env }),
  };
}

async function loggedIn() {
  const me = laptop();
  expect(await me.tugd(`login ${hub.url} --name work`, { input: `${hub.token}\r\n` })).toMatchObject({ exitCode: 0 });
  return me;
}

const says = (exitCode: number, text: string) => ({ exitCode, stderr: expect.stringContaining(text) });

test("a teammate pastes one line, which holds no token and works once; scripts still get the token alone", async () => {
  const admin = await loggedIn();
  const created = await admin.sh("tugd token create ada --role viewer --env default 2>&1");
  const [, token, , line] = created.stdout.trim().split("\n");
  expect(token).toMatch(/^tugd_op_[\w-]{43}$/);
  expect(line).not.toContain(token);

  const ada = laptop();
  const results = [await ada.sh(line), await ada.tugd("whoami --json"), await ada.tugd("context list --json")];
  expect(results[0].stdout).toContain(`Logged in to ${hub.url} as ada (viewer in default).`);
  expect(results[1].json()).toMatchObject({ name: "ada", role: "viewer", hub: hub.url });
  expect(results.map(({ stdout, stderr }) => stdout + stderr).join()).not.toContain(token);
  expect(statSync(ada.file).mode & 0o777).toBe(0o600);
  expect(await laptop().tugd("login", { input: line })).toMatchObject(says(1, "was used"));

  const inScript = await admin.tugd("token create job --role viewer");
  expect(inScript.stdout).toMatch(/^tugd_op_[\w-]{43}\n$/);
  expect(inScript.stderr).not.toMatch(/tugdlogin|tugd_op_/);
  expect((await admin.tugd("token create eve --role viewer --login")).stdout).toMatch(
    /^echo tugdlogin1\S+ \| tugd login\n$/,
  );
});

test("the variables win, and a saved token goes to no other hub", async () => {
  const me = await loggedIn();
  const heard: (string | undefined)[] = [];
  const other = await serveOnLoopback((request, response) => {
    heard.push(request.headers.authorization);
    response.writeHead(401).end();
  });
  expect(await me.tugd("fleet", { TUGD_HUB: other })).toMatchObject(says(2, "only to its own hub"));
  expect(await me.tugd(`fleet --hub ${hub.url}/other`)).toMatchObject(says(2, "only to its own hub"));
  expect(await me.tugd(`login ${other}`, { TUGD_HUB: hub.url, TUGD_TOKEN: hub.token, input: "" })).toMatchObject(
    says(2, "No token"),
  );
  await me.tugd("fleet", { TUGD_HUB: other, TUGD_TOKEN: "tugd_op_theirs" });
  expect(heard).toEqual(["Bearer tugd_op_theirs"]);
  expect((await me.tugd("whoami --json", { TUGD_HUB: `${hub.url}/` })).json().context).toBe("work");
  expect(await me.tugd("whoami", { TUGD_TOKEN: "" })).toMatchObject(says(2, "TUGD_TOKEN does not hold a token"));
});

test("a second login keeps the first, and after a logout no other is guessed", async () => {
  const me = await loggedIn();
  const { login } = await hub.ok(["token", "create", "bob", "--role", "viewer"]);
  expect((await me.tugd("login --json", { input: login })).json().context).toBe(`bob@127.0.0.1:${hub.port}`);
  await me.tugd("logout");
  expect(await me.tugd("fleet")).toMatchObject(says(2, "tugd context use NAME`: work"));
  await me.tugd("context use work");
  expect((await me.tugd("whoami --json")).json().name).toBe("admin");
  expect(readFileSync(me.file, "utf8")).not.toContain("bob");
});

test("a wrong token is not saved, and one in the wrong place is not echoed", async () => {
  const me = laptop();
  expect(await me.tugd(`login ${hub.url}`, { input: "tugd_op_wrong" })).toMatchObject(says(1, "UNAUTHENTICATED"));
  expect((await me.tugd("context list --json")).json()).toEqual({ contexts: [] });
  const misplaced = await me.tugd(`login ${hub.token}`);
  expect([misplaced.exitCode, misplaced.stderr.includes(hub.token)]).toEqual([2, false]);
});

test("a file that was edited by hand is read, made private again, or refused by its line with no token shown", async () => {
  const me = await loggedIn();
  const text = readFileSync(me.file, "utf8");
  writeFileSync(me.file, Buffer.from(`\uFEFF${text.replaceAll("\n", "\r\n")}`, "utf16le"));
  chmodSync(me.file, 0o644);
  expect(await me.tugd("whoami")).toMatchObject(says(0, "private again"));
  expect(statSync(me.file).mode & 0o777).toBe(0o600);
  writeFileSync(me.file, text.replace(`token: ${hub.token}`, `${hub.token}: token`));
  const refused = await me.tugd("whoami");
  expect(refused).toMatchObject(says(78, "contexts.yaml, line 6"));
  expect(refused.stderr).not.toContain(hub.token);
  expect((await me.tugd("whoami", hub.env)).exitCode).toBe(0);
});

test("a person signs in with a browser here, or from an SSH session by a pasted code, and signs out", async () => {
  const provider = await startProvider(hub.url);
  onTestFinished(() => provider.stop());
  const set = ["sign-in", "set", provider.url, "--client-id", "tugd", "--ca", provider.caFile];
  const { stdout } = await hub.tugd(set, { input: `${provider.settings.client_secret}\n` });
  expect(stdout).toMatch(new RegExp(`redirect +${hub.url}/v1/sign-in/callback\n[^]*Nobody has a role`));
  const ada = provider.add("ada", { groups: ["devs"] });
  /** Gives the text of the page where the browser ends. */
  async function browse(said: () => string) {
    const page = await (await fetch(await ada.visit(await until(() => /(https:\S+)\r?\n/.exec(said())?.[1])))).text();
    const link = /href="(http:[^"]+)"/.exec(page)?.[1];
    return link ? (await fetch(link)).text() : page;
  }
  const me = laptop();

  const opened = join(tempDir(), "opened");
  const BROWSER = join(tempDir(), "browser");
  writeFileSync(BROWSER, `#!/bin/sh\necho "$1" > ${opened}\n`, { mode: 0o755 });
  async function logInHere() {
    writeFileSync(opened, "");
    const command = spawnTugd(["login", hub.url, "--browser"], { env: { ...me.env, BROWSER } });
    return { page: await browse(() => readFileSync(opened, "utf8")), ...(await command.exited) };
  }
  expect(await logInHere()).toMatchObject({
    ...says(1, "Your groups: devs."),
    page: expect.stringContaining("not signed in"),
  });
  await hub.ok(["sign-in", "allow", "devs", "--role", "deployer", "--env", "default"]);
  expect(await logInHere()).toMatchObject({
    page: "tugd is signed in. You can close this tab.\n",
    stdout: expect.stringContaining("as ada@example.com (deployer in default), for 12h."),
  });

  const env = { ...me.env, BROWSER: "false", SSH_CONNECTION: "over there" };
  const terminal = spawn("script", ["-qec", `"${process.execPath}" "${tugdPath}" login ${hub.url}`, "/dev/null"], {
    env,
  });
  onTestFinished(() => void terminal.kill());
  let screen = "";
  terminal.stdout.on("data", (text) => {
    screen += text;
  });
  const [code] = /tugd_in_[\w-]+/.exec(await browse(() => screen));
  terminal.stdin.write(`${code}\r`);
  expect(await once(terminal, "close")).toEqual([0, null]);
  expect(screen).not.toContain(code);

  expect((await me.tugd("whoami")).stdout).toMatch(
    /^person +ada@example.com\nrole +deployer in default\ngroups +devs\n/,
  );
  // The second login took the place of the first.
  expect((await me.tugd("session list")).stdout).toMatch(/^[^\n]*\n\* +\w+ +ada@example.com +cli [^\n]*\n$/);
  expect((await me.tugd("logout")).stdout).toContain("Its session has ended.");
  expect((await hub.tugd(["session", "revoke", "--person", "ada@example.com"])).stdout).toContain("has no session");
  expect(await me.tugd(`login ${hub.url}`, { input: hub.token })).toMatchObject({ exitCode: 0, stderr: "" });
  await hub.ok(["sign-in", "remove", "--yes"]);
});

test("retiring a node and removing an environment each need a yes", async () => {
  const me = await loggedIn();
  const call = async (method: string, path: string, body?: unknown, { token = hub.token } = {}) => {
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const reply = await fetch(hub.url + path, { method, headers, body: JSON.stringify(body) });
    return reply.status === 204 ? undefined : reply.json();
  };
  await hub.ok(["env", "add", "old"]);
  const node = await addNode({ ok: call, call }, "web", { env: "old" });
  await hub.ok([
    "publish",
    tempDir({ "compose.yaml": "name: shop\nservices: {web: {image: busybox}}" }),
    "--env",
    "old",
  ]);
  await node.tick();
  expect((await me.tugd("stack list")).stdout).toMatch(/old +shop +1 healthy/);

  expect(await me.tugd("node retire web")).toMatchObject(says(2, "No other node runs shop."));
  expect((await me.tugd("node retire web --dry-run")).stdout).toMatch(/shop +healthy +is taken down +nowhere/);
  expect((await node.directive()).action).not.toBe("down");
  const retiring = me.tugd("node retire web --yes --json");
  await until(async () => (await node.directive()).action === "down");
  await node.tick();
  expect((await retiring).json()).toMatchObject({ retired: true, stacks: [{ stack: "shop", fate: "down" }] });

  expect(await me.tugd("env remove old")).toMatchObject(says(2, "the bundles and history of shop"));
  expect((await me.tugd("env remove old --yes")).stdout).toContain("Removed old.");
  expect((await hub.ok(["env", "list"])).envs).toMatchObject([{ env_id: "default" }]);
});

test("on a laptop with a hub, `status` and `logs` say to add --env", async () => {
  const me = await loggedIn();
  expect(await me.tugd("status")).toMatchObject(says(2, "tugd status --env ENV"));
  expect(await me.tugd("logs shop")).toMatchObject(says(2, "tugd logs shop --env ENV"));
  expect(await me.tugd("exec shop db -- ls -l")).toMatchObject(says(2, "tugd exec shop db --env ENV -- ls -l"));
  expect(await me.tugd("exec shop db ls -l")).toMatchObject(says(2, "Put the command after `--`"));
  expect((await me.tugd("doctor")).stderr).toContain("tugd doctor --env ENV");
  expect(await me.tugd(`status --state-dir ${tempDir()}`)).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining("No stacks."),
  });
  expect(await laptop().tugd("logs shop")).toMatchObject({ stderr: expect.stringContaining("tugd apply") });
});

test("the help opens with an operator's commands, and `deploy` points to `publish`", async () => {
  const me = laptop();
  const { stdout } = await me.tugd("--help");
  expect(stdout.match(/^(For|On) .*:$/m)[0]).toBe("For an operator:");
  const deploy = await me.tugd("deploy . --env prod");
  expect(deploy).toMatchObject(says(2, "tugd publish"));
  expect(deploy.stderr).not.toContain("apply");
  expect((await me.tugd("version")).stdout).toBe((await me.tugd("--version")).stdout);
});

test("bash completes commands, the hub's too, and their options", async () => {
  const { stdout } = await laptop().sh(`source <(tugd completion bash)
    offer() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tugd; echo "\${COMPREPLY[*]}"; }
    offer tugd publ; offer tugd node ret; offer tugd hub serve --data-`);
  expect(stdout.trim().split("\n")).toEqual(["publish", "retire", "--data-dir"]);
});
