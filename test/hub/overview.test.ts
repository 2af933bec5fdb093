import { expect, test } from "vitest";
import { flushPresence, noteOffline } from "../../src/hub/nodes/presence.ts";
import { type Point, withPoint } from "../../src/hub/nodes/usage.ts";
import { addNode, bundleOf, deployInTurn, publish, stackPath } from "./fleet.ts";
import { onBothDatabases } from "./harness.ts";

const SHOP = stackPath();
const MINUTE = 60_000;
const withVariables = (...lines: string[]) => ({
  "compose.override.yaml": `services:\n  web:\n    environment:\n${lines.map((line) => `      - ${line}\n`).join("")}`,
});
const using = (load: number, memory_percent: number) => ({
  host: { usage: { cpus: 4, load, memory_percent, disk_percent: 60 } },
});

test("a node that tells of new figures and silences every minute for two days has a day of them in under 10 kB", () => {
  let points: Point[] = [];
  const start = 29_000_000;
  for (let minute = start; minute < start + 2 * 1440; minute++)
    points = withPoint(withPoint(points, [minute]), [minute, 999, 100, 100]);

  expect(points.length).toBeLessThanOrEqual(2 * 289);
  expect(JSON.stringify(points).length).toBeLessThan(10_000);
  expect(points.at(-1)[0] - points[0][0]).toBeGreaterThanOrEqual(1440);
});

onBothDatabases("a stack's overview", (open, dialect, ruleTest) => {
  test("a node's day has its changes, its silences and its deploys, whichever hub it tells", async () => {
    const hub = await open();
    const other = dialect === "postgres" ? await open(hub.same) : hub;
    const advance = (ms: number) => new Set([hub, other]).forEach((one) => void one.advance(ms));
    const node = await addNode(hub, "a");
    const figures = async () =>
      (await hub.ok("GET", "/v1/nodes/a/usage")).points.map(({ cpu, memory }) => [cpu, memory]);
    await deployInTurn(hub, [node], "1");
    await node.checkin(using(1, 40));
    advance(6 * MINUTE);
    await other.ok("POST", "/v1/agent/checkin", node.checkinBody(using(4, 45)), node);
    await node.checkin(using(4, 45));
    expect(await figures()).toEqual([
      [25, 40],
      [100, 45],
    ]);

    await flushPresence(hub.hub);
    for (let look = 0; look < 12; look++) {
      advance(MINUTE / 2);
      await noteOffline(hub.hub);
    }
    expect((await figures()).at(-1)).toEqual([null, null]);
    await node.checkin(using(4, 45));
    expect(await figures()).toEqual([
      [25, 40],
      [100, 45],
      [null, null],
      [100, 45],
    ]);
    expect((await hub.ok("GET", "/v1/nodes/a/usage")).deploys).toMatchObject([
      { stack: "shop", kind: "publish", failed: false },
    ]);

    await publish(hub, await bundleOf("2"));
    advance(10 * MINUTE);
    await node.tick();
    const { now, deploys } = await hub.ok("GET", "/v1/nodes/a/usage");
    expect(deploys[1].at).toBeGreaterThan(now - 5 * MINUTE);

    advance(2 * 1440 * MINUTE);
    expect(await hub.ok("GET", "/v1/nodes/a/usage")).toMatchObject({ points: [{ cpu: null }], deploys: [] });
  });

  test("two changes differ in files, vars and the secrets that they name, and no password shows", async () => {
    const hub = await open();
    await addNode(hub, "a").then((node) => node.checkin());
    await hub.ok("PUT", "/v1/envs/default/secrets", { path: "shop/db", value: "from-the-vault" });
    await hub.ok("POST", "/v1/envs/default/vars", { values: { SITE: "Berlin", API_TOKEN: "first-token" } });
    const settings = "vars: [SITE, API_TOKEN]\n";
    const same = { "same.txt": "same\n" };
    const first = await publish(
      hub,
      await bundleOf("1", {
        ...same,
        "tugd.yaml": settings,
        ...withVariables("DB_PASSWORD=old-password"),
        "gone.txt": "x\n",
      }),
    );
    const files = {
      ...withVariables("DB_PASSWORD=new-password", "DB=postgres://app:in-a-url@db/x"),
      "logo.png": "\0\x01",
      "big.txt": "y\n".repeat(70_000),
    };
    await publish(
      hub,
      await bundleOf("2", { ...same, ...files, "tugd.yaml": `${settings}secrets: {DB: {path: shop/db}}\n` }),
    );
    const { stacks } = await hub.ok("POST", "/v1/envs/default/vars", {
      values: { SITE: "Paris", API_TOKEN: "second-token" },
    });
    const path = `${SHOP}/difference?from=${first.generation}&to=${stacks[0].generation}`;

    const difference = await hub.ok("GET", path);

    const byPath = Object.fromEntries(difference.files.map((file) => [file.path, file]));
    expect(byPath["compose.yaml"].lines.slice(-2)).toEqual(['-    command: [echo, "1"]', '+    command: [echo, "2"]']);
    expect(byPath).toMatchObject({
      "gone.txt": { change: "removed" },
      "logo.png": { change: "added", note: "It is not text." },
      "big.txt": { note: "There is too much to show." },
      "compose.override.yaml": { lines: expect.arrayContaining(["+      - DB_PASSWORD=[redacted]"]) },
    });
    expect(byPath["same.txt"]).toBeUndefined();
    expect(difference.vars).toContainEqual({ name: "SITE", from: "Berlin", to: "Paris" });
    expect(difference.secrets).toEqual([{ name: "DB", from: null, to: "shop/db, key value" }]);
    expect(JSON.stringify(difference)).not.toMatch(/(old|new)-password|in-a-url|from-the-vault|(first|second)-token/);

    const { token } = await hub.ok("POST", "/v1/tokens", { name: "looker", role: "viewer" });
    const seen = await hub.ok("GET", path, undefined, { token });
    expect(seen.files.map((file) => [file.path, file.lines])).toContainEqual(["compose.yaml", undefined]);
    expect(seen.notes.join()).toContain("needs the role deployer");
    expect(await hub.ok("GET", SHOP)).toMatchObject({
      states: { pending: 1 },
      secrets: [{ var: "DB" }],
      coming: [{ nodes: 1 }],
    });
  });

  ruleTest("a token is told what it may not do in the words in which it would be refused", async () => {
    const hub = await open();
    await addNode(hub, "a");
    await publish(hub, await bundleOf("1", { "tugd.yaml": "allow_privileged: true\n" }));
    const deniedTo = async (name: string, role: string) => {
      const { token } = await hub.ok("POST", "/v1/tokens", { name, role });
      return { token, ...(await hub.ok("GET", "/v1/rights?env=default&stack=shop", undefined, { token })) };
    };
    const pattern = "/v1/envs/:env/stacks/:stack";

    const { token, denied } = await deniedTo("oncall", "operator");

    expect(denied[`POST ${pattern}/down`]).toBe((await hub.call("POST", `${SHOP}/down`, {}, { token })).body.detail);
    expect(denied[`POST ${pattern}/rollback`]).toBeUndefined();
    expect((await deniedTo("ci", "deployer")).denied[`GET ${pattern}/tasks/exec`]).toContain("allow_privileged");
    expect(await hub.ok("GET", "/v1/rights?env=default&stack=shop")).toEqual({ denied: {} });
  });
});
