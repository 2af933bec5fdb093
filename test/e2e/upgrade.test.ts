import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isolatedEnv } from "../lab/cli.ts";
import { buildCommit, RELEASED } from "../lab/earlier.ts";
import {
  describeWith,
  freePort,
  type Host,
  image,
  lean,
  projectDir,
  run,
  start,
  startHost,
  startHub,
  succeeded,
  tempDir,
  until,
} from "../lab/index.ts";
import { untilReady } from "../lab/process.mjs";

/** Gives the command that runs it. */
const buildReleased = async () => [process.execPath, await buildCommit(RELEASED)];

function folder(stack: string, version: string, command = "sleep 3600") {
  const environment = { VERSION: version, SITE: "${SITE}", PASSWORD: "${PASSWORD}" };
  const web = { image, init: true, network_mode: "none", command, environment, volumes: ["data:/data"] };
  const secrets = { PASSWORD: { path: "db", key: "password" } };
  return tempDir({
    "compose.yaml": JSON.stringify({ services: { web }, volumes: { data: {} } }),
    "tugd.yaml": JSON.stringify({ stack, settle_s: 1, vars: ["SITE"], secrets }),
  });
}

const containersOf = (host: Host) =>
  host.docker(["ps", "-aq"]).then(async (ids) => {
    const lines = await host.docker(["inspect", "-f", "{{.Name}} {{.Id}} {{.State.StartedAt}}", ...ids.split("\n")]);
    return lines.split("\n").sort();
  });

describeWith(["engine", "git"], "an upgrade from 0.1.0", () => {
  test("of the hub and then its nodes restarts no container, and the hub serves them meanwhile", async ({ skip }) => {
    const hasHistory = spawnSync("git", ["cat-file", "-e", RELEASED], { cwd: projectDir }).status === 0;
    skip(!hasHistory, "0.1.0 is built from Git's history, which this copy lacks. Run `git fetch --unshallow`.");
    const [released, a, b, port] = await Promise.all([buildReleased(), startHost(lean), startHost(lean), freePort()]);
    const ownCache = { CACHE_DIRECTORY: tempDir() };
    const dataDir = join(tempDir(), "hub");
    const env = { ...isolatedEnv(tempDir()), ...ownCache, TUGD_HUB: `http://127.0.0.1:${port}`, TUGD_TOKEN: "" };
    const oldHub = start([...released, "hub", "serve", "--data-dir", dataDir, "--listen", `127.0.0.1:${port}`], {
      env,
    });
    await untilReady(oldHub, "The hub of 0.1.0", () => oldHub.output.includes("Listening on"));
    env.TUGD_TOKEN = readFileSync(join(dataDir, "admin.token"), "utf8").trim();
    const oldNode = (host: Host, args: string[], input?: string) =>
      run([...released, ...args], { env: { ...host.env, ...host.standaloneEnv, ...ownCache }, input });
    let tugd = (args: string[], input?: string) => run([...released, ...args], { env, input });
    let tick = () => oldNode(b, ["tick"]);
    const ok = async (args: string[], input?: string) =>
      succeeded(await tugd([...args, "--env", "default", "--json"], input), args.join(" ")).json();
    /** Ticks until both nodes have each of these stacks in its state. */
    const settled = (states: Record<string, string>) =>
      until(async () => {
        await tick();
        const { stacks } = await ok(["fleet"]);
        const count = ([name, wanted]: string[]) =>
          stacks.filter(({ stack, state }) => stack === name && state === wanted).length;
        return Object.entries(states).every((entry) => count(entry) === 2) && stacks;
      });
    const everything = () => Promise.all([a, b].map(containersOf));
    const values = (stack: string) =>
      Promise.all([a, b].map((host) => host.sh(`${stack}-web-1`, "echo $VERSION $SITE $PASSWORD")));

    for (const [name, host] of Object.entries({ a, b }))
      succeeded(await oldNode(host, ["enroll"], (await ok(["node", "add", name])).join), "tugd enroll");
    const oldDaemon = start([...released, "agent"], { env: { ...a.env, ...ownCache } });
    await ok(["secret", "set", "db", "--key", "password"], "open-sesame");
    await ok(["var", "set", "SITE=berlin"]);
    for (const stack of ["shop", "blog", "gone"]) await ok(["publish", folder(stack, "1")]);
    await settled({ shop: "healthy", blog: "healthy", gone: "healthy" });
    await ok(["publish", folder("shop", "2")]);
    await ok(["publish", folder("blog", "2", "false")]);
    await ok(["down", "gone"]);
    const states = { shop: "healthy", blog: "failed", gone: "down" };
    await settled(states);
    await ok(["rollback", "shop"]);
    await settled(states);
    const before = await everything();

    await oldHub.stop();
    const hub = await startHub({ dataDir, port });
    tugd = (args, input) => hub.tugd(args, { input });
    const twoFacts = { running: { health: "healthy" }, attempt: { state: "failed", code: "UNHEALTHY" } };
    const blogOf = (stacks) => stacks.filter(({ stack }) => stack === "blog");
    expect(blogOf(await settled(states))).toMatchObject([twoFacts, twoFacts]);

    await ok(["publish", folder("api", "1")]);
    await settled({ api: "healthy" });
    const { rollout_id } = await ok(["publish", folder("api", "2"), "--waves", "1,100%"]);
    await until(async () => {
      await tick();
      return (await hub.ok(["rollout", "status", rollout_id])).state === "completed";
    });
    expect(await values("api")).toEqual(["2 berlin open-sesame", "2 berlin open-sesame"]);
    await ok(["rollback", "api"]);
    await settled({ api: "healthy" });
    const served = await everything();
    expect(served.map((lines) => lines.filter((line) => !line.startsWith("/api-")))).toEqual(before);

    await oldDaemon.stop();
    a.spawnTugd(["agent"]);
    tick = () => b.tugd(["tick"]);
    await tick();
    await until(async () => (await ok(["fleet"])).nodes.every(({ agent_version }) => agent_version !== "0.1.0"));
    // The new agent renders the release anew, and must arrive at the same containers.
    await ok(["refresh", "shop"]);
    expect(blogOf(await settled({ ...states, api: "healthy" }))).toMatchObject([twoFacts, twoFacts]);
    expect(await everything()).toEqual(served);

    await ok(["up", "gone"]);
    await settled({ gone: "healthy" });
    for (const stack of ["shop", "blog", "gone", "api"])
      expect(await values(stack)).toEqual(["1 berlin open-sesame", "1 berlin open-sesame"]);
  });
});
