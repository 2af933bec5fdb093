import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { WireNode } from "../../hub/fleet.ts";
import { type Hub, startHub, tempDir, until } from "../../lab/index.ts";
import { addWireNode } from "./wire.ts";

let hub: Hub;
let a: WireNode;
let b: WireNode;

const folder = (version: string) =>
  tempDir({
    "tugd.yaml": "stack: shop\nvars: [SITE]\n",
    "compose.yaml": `services:\n  web:\n    image: shop:${version}\n`,
  });
const inProd = (...args: string[]) => [...args, "--env", "prod"];

/** Starts a command that waits, and returns once the hub has taken its order. */
async function waiting(...args: string[]) {
  const command = hub.spawnTugd([...inProd(...args), "--wait"]);
  await until(() => !command.running || command.stderr.includes("a: "));
  return command;
}

beforeAll(async () => {
  hub = await startHub();
  await hub.ok(["env", "add", "prod"]);
  a = await addWireNode(hub, "a", { env: "prod", labels: { live: "yes" } });
  b = await addWireNode(hub, "b", { env: "prod", labels: { live: "yes" } });
  await Promise.all([a.checkin(), b.checkin()]);
});

afterAll(() => hub?.stop());

test("--wait follows each node, through a restart of the hub, and exits 0 when all are healthy", async () => {
  const publish = await waiting("publish", folder("1"), "--json");
  await a.tick();
  await until(() => publish.stderr.includes("a: healthy"));
  await hub.restart();
  await b.tick();
  const { exitCode, stdout } = await publish.exited;
  expect(exitCode).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    ok: true,
    generation: 1,
    progress: [{ outcome: "done" }, { outcome: "done" }],
  });
});

test("--wait does not believe the last generation's heartbeat, and exits 75 with the nodes still pending", async () => {
  const refresh = hub.tugd(inProd("refresh", "shop", "--wait", "--timeout", "2s"));
  await until(async () => (await a.directive()).action === "apply");
  for (const node of [a, b])
    await node.report({ sha: node.stacks.get("shop").applied_sha, result: "applied", generation: 1 });
  expect(await refresh).toMatchObject({
    exitCode: 75,
    stderr: expect.stringContaining("pending on a (pending), b (pending)"),
  });
});

test("--wait exits 1 on a failure, and every view tells why, with what the node said kept as text", async () => {
  const publish = await waiting("publish", folder("2"));
  await a.tick();
  await b.fail("web said \u001b[2Jboom");
  const { exitCode, stderr } = await publish.exited;
  expect(exitCode).toBe(1);
  const views = [inProd("fleet"), inProd("events"), inProd("history", "shop"), ["node", "show", "b"]];
  const [fleet, events, history, node] = (await Promise.all(views.map((args) => hub.tugd(args)))).map(
    (result) => result.stdout,
  );
  for (const text of [stderr, fleet, events, history, node]) {
    expect(text).toContain("UNHEALTHY: web said \\u001b[2Jboom");
    expect(text).not.toContain("\u001b");
  }
  expect(fleet.split("\n")[1]).toMatch(/^prod +shop +b +failed +\d+[sm] +[0-9a-f]{12} +healthy +failed /);
  expect(stderr).toMatch(/Running now: [0-9a-f]{12}, healthy\.\n.*\n {2}\| the log\n$/);
  expect(events.trimEnd().split("\n").at(-1)).toMatch(/^\d+[sm] +error +node:b +stack.failed/);
  expect(history.split("\n")[1]).toMatch(/^3 +\d+[sm] +publish +[0-9a-f]{12} +admin +1\/2 +b: /);
  expect(node).toMatch(/^shop [0-9a-f]{12} failed .*\n {2}\| the log\n/);
});

test("a frozen stack refuses a publish and a change of vars, and still rolls back", async () => {
  await hub.ok(inProd("freeze", "shop"));
  for (const args of [
    ["publish", folder("3")],
    ["var", "set", "SITE=x"],
  ]) {
    expect(await hub.tugd(inProd(...args))).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("tugd unfreeze shop --env prod"),
    });
  }
  const rollback = await waiting("rollback", "shop");
  await Promise.all([a.tick(), b.tick()]);
  expect(await rollback.exited).toMatchObject({ exitCode: 0, stdout: "shop is healthy on 2 nodes.\n" });
  expect((await hub.tugd(["node", "show", "b"])).stdout).toContain("the log");
  await hub.ok(inProd("unfreeze", "shop"));
  expect(await hub.tugd(inProd("publish", folder("2")))).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("--allow-rollback"),
  });
});

test("--wait fails when a later publish takes its place", async () => {
  const first = await waiting("publish", folder("4"));
  await hub.ok(inProd("publish", folder("5")));
  expect(await first.exited).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("superseded") });
});

test("--allow-offline waits only for the nodes that are there, and names the rest", async () => {
  await hub.ok(inProd("node", "add", "laptop"));
  const publish = await waiting("publish", folder("6"), "--allow-offline");
  await Promise.all([a.tick(), b.tick()]);
  expect(await publish.exited).toMatchObject({ exitCode: 0, stderr: expect.stringMatching(/Offline.*laptop/) });
  const unheard = await hub.tugd(inProd("refresh", "shop", "--node", "laptop", "--wait", "--allow-offline"));
  expect(unheard).toMatchObject({ exitCode: 0, stdout: "Every node is offline, so nothing has changed yet.\n" });
});

test("--wait does not call a publish that reaches no node a success", async () => {
  expect((await hub.tugd(inProd("publish", folder("7"), "--label", "role=none", "--wait"))).exitCode).toBe(1);
});

test("events --follow prints a change as it happens, under its token's name", async () => {
  const { token } = await hub.ok(["token", "create", "ci", "--role", "deployer", "--env", "prod", "--expires", "1h"]);
  const follow = hub.spawnTugd(inProd("events", "--operators", "--follow"));
  await until(() => follow.stdout.includes("stack.published"));
  const tokenFile = join(tempDir({ token: `\uFEFF${token} \r\n\r\n` }), "token");
  await hub.ok(inProd("down", "shop", "--token-file", tokenFile));
  await until(() => /ci +stack.down_ordered/.test(follow.stdout));
  expect(follow.stdout).not.toContain("node:");
  expect((await follow.stop("SIGINT")).exitCode).toBe(0);
  expect(await hub.tugd(["token", "list", "--token-file", tokenFile])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("FORBIDDEN"),
  });
});

test("events, followed or listed, counts like events of many nodes", async () => {
  await hub.ok(["env", "add", "many"]);
  const nodes = [];
  for (let at = 0; at < 7; at++) nodes.push(await addWireNode(hub, `m${at}`, { env: "many" }));
  const follow = hub.spawnTugd(["events", "--env", "many", "--follow"]);
  await until(() => follow.stdout.includes("grant.used"));
  await Promise.all(nodes.map((node) => node.checkin()));
  const counted = () =>
    [...follow.stdout.matchAll(/node.enrolled +\S+ +(?:\((\d+) like)?/g)].reduce((sum, [, n = 1]) => sum + +n, 0);
  await until(() => counted() === 7);
  await follow.stop("SIGINT");
  const { stdout } = await hub.tugd(["events", "--env", "many"]);
  expect(stdout.match(/node.enrolled .*/g)).toEqual([expect.stringContaining("(7 like this)")]);
});

/** An environment of its own, with the nodes `<env>-1` and `<env>-2`. */
async function twoNodesIn(env: string) {
  await hub.ok(["env", "add", env]);
  const nodes = [await addWireNode(hub, `${env}-1`, { env }), await addWireNode(hub, `${env}-2`, { env })];
  await Promise.all(nodes.map((node) => node.checkin()));
  return {
    nodes,
    tugd: (...args: string[]) => hub.tugd([...args, "--env", env]),
    actions: () => Promise.all(nodes.map(async (node) => (await node.directive())?.action)),
    /** Runs a command with --wait, while the nodes do as they are told. */
    async obeyed(...args: string[]) {
      const command = hub.spawnTugd([...args, "--env", env, "--wait"]);
      await until(async () => {
        await Promise.all(nodes.map((node) => node.tick()));
        return !command.running;
      });
      return command.exited;
    },
  };
}

test("a publish keeps to the stack's nodes unless it has --all-nodes, and `up` undoes a `down`", async () => {
  const { tugd, actions, obeyed } = await twoNodesIn("db");
  await tugd("publish", folder("1"), "--node", "db-1");
  expect((await tugd("publish", folder("2"))).stderr).toMatch(/Left out.*db-2\. --all-nodes/);
  expect(await actions()).toEqual(["apply", undefined]);
  expect(await tugd("publish", folder("2"), "--all-nodes", "--node", "db-1")).toMatchObject({
    stderr: expect.stringContaining("--all-nodes"),
    stdout: "",
  });
  const healthy = { exitCode: 0, stdout: "shop is healthy on 2 nodes.\n" };
  expect(await obeyed("publish", folder("2"), "--all-nodes")).toMatchObject(healthy);
  expect(await tugd("up", "shop")).toMatchObject({ exitCode: 0, stdout: expect.stringMatching(/Nothing was changed/) });
  expect(await obeyed("down", "shop")).toMatchObject({ exitCode: 0, stdout: "shop is down on 2 nodes.\n" });
  expect(await obeyed("up", "shop")).toMatchObject(healthy);
});

test("`var set` waits and goes in waves, and a dry run of it or of `refresh` changes nothing", async () => {
  const { nodes, tugd, actions, obeyed } = await twoNodesIn("web");
  const sites = () => Promise.all(nodes.map(async (node) => (await node.directive()).vars.SITE));
  await tugd("publish", folder("1"));
  for (const node of nodes) await node.tick();
  expect(await tugd("var", "set", "SITE=dry", "--dry-run")).toMatchObject({
    exitCode: 0,
    stdout: "shop would get a new release on web-1, web-2.\nNothing was changed.\n",
  });
  expect(await tugd("refresh", "shop", "--dry-run", "--waves", "1,100%")).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/web-1 .*\nweb-2 .*\n.*2 nodes.*Nothing was changed/),
  });
  expect([await actions(), (await tugd("var", "list")).stdout]).toEqual([["none", "none"], "No values are set.\n"]);

  const waited = await obeyed("var", "set", "SITE=one", "--json");
  expect(JSON.parse(waited.stdout)).toMatchObject({
    ok: true,
    stacks: [{ stack: "shop", generation: 2, progress: [{ outcome: "done" }, { outcome: "done" }] }],
  });
  expect((await obeyed("var", "set", "SITE=two", "--waves", "1,100%", "--bake", "0s")).exitCode).toBe(0);
  expect((await tugd("var", "set", "SITE=three", "--waves", "1,100%")).stdout).toMatch(/2 nodes, in rollout ro-/);
  expect(await sites()).toEqual(["three", "two"]);
});

test.each([
  [["fleet"], { TUGD_TOKEN: undefined }, 2, "TUGD_TOKEN is missing"],
  [["fleet"], { TUGD_TOKEN: "tugd_op_wrong" }, 1, "UNAUTHENTICATED"],
  [["fleet", "--hub", "localhost:8770"], {}, 2, "not a hub's address"],
  [["fleet", "--env", "prdo"], {}, 1, "tugd env add prdo"],
  [["node", "add", "../x", "--env", "prod"], {}, 1, "node_id"],
  [["down", "shop", "--env", "prod", "--timeout", "1m"], {}, 2, "Add --wait"],
])("a slip in %j is named", async (args, env, exitCode, says) => {
  expect(await hub.tugd(args, { env })).toMatchObject({ exitCode, stderr: expect.stringContaining(says) });
});
