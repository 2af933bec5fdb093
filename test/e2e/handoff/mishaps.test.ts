import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { digestOf } from "../../../src/handoff/documents.ts";
import { makeInventory } from "../../../src/handoff/terraform/inventory.ts";
import { describeWith, image, run, startHub, tempDir, until, writeFiles } from "../../lab/index.ts";
import { killAt } from "../release/crash-fixture.ts";
import { idle, personAtHost, quick } from "./by-hand.ts";

const project = (name, more = "", top = "") => ({
  ...quick,
  "compose.yaml": `name: ${name}\nservices:\n  app: ${idle(more)}\n${top}`,
});
const onData = (name) => project(name, 'volumes: ["./data:/data"]');
const jsonFile = (value) => join(tempDir({ file: JSON.stringify(value) }), "file");
const inventoryOf = (stack, address, import_id) =>
  jsonFile(makeInventory(stack, [{ address, import_id, render_digest: digestOf({}) }]));

describeWith(["engine"], "a handoff that meets a mishap", () => {
  const { host, me } = personAtHost();
  const loseJournal = (stack) => rmSync(join(me.stackDir(stack), "state.json"));

  test("a rollback does not put back data that was packed by mistake, and a lost journal does not lose it", async () => {
    const dir = tempDir({ ...onData("packed"), "data/": "" });
    await me.up(dir, "packed");
    await me.sh("packed-app-1", "printf old > /data/rows");
    await me.ok("adopt", "packed");
    await me.ok("apply", dir);
    await me.sh("packed-app-1", "printf new > /data/rows");
    writeFiles(dir, { "compose.yaml": onData("packed")["compose.yaml"].replace("sleep 3000", "sh -c false") });
    expect((await host.tugd(["apply", dir])).stderr).toContain("was restored");
    expect(await me.sh("packed-app-1", "cat /data/rows")).toBe("new");

    await me.ok("remove", "packed");
    loseJournal("packed");
    await me.ok("apply", tempDir(onData("packed")));
    expect(await me.sh("packed-app-1", "cat /data/rows")).toBe("new");
    await me.ok("remove", "packed");
  });

  test("changed files arrive in an adopted folder beside live data, which stays whole", async () => {
    const files = (conf) => ({ ...onData("mixed"), "data/app.conf": conf, "data/db": "\0empty", "data/index": "\0" });
    const dir = tempDir(files("one"));
    const read = (name) => readFileSync(join(dir, "data", name), "utf8");
    await me.up(dir, "mixed");
    await me.sh("mixed-app-1", "printf rows > /data/db");
    await me.ok("adopt", "mixed");
    await me.ok("apply", tempDir({ ...files("two"), "data/index": "\0stale" }));
    expect(["app.conf", "db", "index"].map(read)).toEqual(["two", "rows", "\0"]);

    await me.sh("mixed-app-1", "printf mine > /data/app.conf");
    expect((await host.tugd(["apply", tempDir(files("three"))])).stderr).toContain("DATA_CONFLICT");
    expect(["app.conf", "db"].map(read)).toEqual(["mine", "rows"]);
    const replacing = { ...files("three"), "tugd.yaml": "settle_s: 0\nreplace: [./data/app.conf]\n" };
    const { stderr } = await host.tugd(["apply", tempDir(replacing)]);
    expect(["app.conf", "db"].map(read)).toEqual(["three", "rows"]);
    expect(readFileSync(/A copy is at (\S+)\./.exec(stderr)[1], "utf8")).toBe("mine");
    await me.ok("remove", "mixed");
  });

  test("a container of Terraform's gets one owner, and no twin when the journal is lost", async () => {
    const options = "-d --init --network none -v tf_rows:/rows".split(" ");
    const id = await host.docker(["run", ...options, image, "sleep", "3000"]);
    const adopt = (stack) => ["adopt", stack, "--inventory", inventoryOf(stack, "docker_container.app", id)];
    const writers = () => host.docker(["ps", "-q", "--no-trunc", "-f", "volume=tf_rows"]);
    await me.ok(...adopt("former"));
    await me.ok("handoff", "release", "former");
    await me.ok(...adopt("first"));
    expect((await host.tugd(["adopt", "former"])).stderr).toContain("STACK_UNKNOWN");
    expect((await host.tugd([...adopt("second"), "--dry-run"])).stderr).toContain("part of first");

    loseJournal("first");
    expect((await host.tugd(["tick"])).exitCode).toBe(0);
    await me.ok(
      "apply",
      tempDir(project("first", 'volumes: ["rows:/rows"]', "volumes: {rows: {external: true, name: tf_rows}}")),
    );
    expect(await writers()).toBe(await me.idOf("first-app-1"));
    await me.ok("remove", "first");
  });

  test("a volume can go back though nothing runs on it, and its receipt is void once it is adopted again", async () => {
    await host.docker(["volume", "create", "idle_rows"]);
    const inventory = inventoryOf("idle", "docker_volume.rows", "idle_rows");
    await me.ok("adopt", "idle", "--inventory", inventory);
    const receipt = jsonFile(await me.ok("handoff", "release", "idle"));
    const plan = (action, after, before = {}) =>
      jsonFile({
        format_version: "1.1",
        resource_changes: [{ address: "docker_volume.rows", change: { actions: [action], before, after } }],
      });
    const plans = ["--release-plan", plan("forget", null), "--rollback-plan", plan("no-op", {})];
    const seal = ["handoff", "seal", "--inventory", inventory, ...plans, "--release-receipt", receipt];
    await me.ok(...seal);
    const replaced = plan("forget", null, { id: "another" });
    const verify = await host.tugd([
      "handoff",
      "verify",
      "--phase",
      "release",
      "--inventory",
      inventory,
      "--plan-json",
      replaced,
    ]);
    expect([verify.exitCode, verify.stderr]).toEqual([1, expect.stringContaining("another id than in the inventory")]);
    loseJournal("idle");
    expect((await host.tugd(["apply", tempDir(project("idle"))])).stderr).toContain("STACK_NOT_OWNED");
    await me.ok("adopt", "idle", "--inventory", inventory);
    expect((await host.tugd(seal)).stderr).toContain("adopted again");
  });

  test("after kill -9 at any step there is one owner, no stray secret, and the command can be repeated", async () => {
    const dir = tempDir(project("killed", 'environment: {PASSWORD: pl4nted-value}, volumes: ["./data:/data"]'));
    await me.up(dir, "killed");
    const started = await host.containerIds("killed");
    const TMPDIR = tempDir();
    const [stack, saved] = [me.stackDir("killed"), join(tempDir(), "saved")];
    const receipt = join(stack, "receipts/release.json");
    const isReleased = () => JSON.parse(readFileSync(join(stack, "state.json"), "utf8")).released;

    for (const command of [["adopt"], ["handoff", "release"]]) {
      await run(["cp", "-a", stack, saved]);
      let step = 1;
      for (; ; step++) {
        await run(["sh", "-c", 'rm -rf "$0"; cp -a "$1" "$0"', stack, saved]);
        if ((await host.tugd([...command, "killed"], { env: { ...killAt(step), TMPDIR } })).exitCode === 0) break;
        if (existsSync(receipt)) expect(isReleased()).toBe(true);
        await me.ok(...command, "killed");
        expect(existsSync(join(stack, "current")), `current, step ${step}`).toBe(true);
        expect(isReleased()).toBe(command.includes("release"));
        const holders = (await run(["grep", "-rl", "pl4nted", stack, TMPDIR])).stdout.split("\n").filter(Boolean);
        expect(holders.filter((path) => !/\/release[sd]\//.test(path))).toEqual([]);
      }
      expect(step, "the steps at which it was killed").toBeGreaterThan(2);
    }
    expect(await host.containerIds("killed")).toEqual(started);
  });

  test("the hub's old purge does not reach a stack that is adopted later, which is released once it has left the plan", async () => {
    const hub = await startHub();
    try {
      await hub.ok(["env", "add", "dev", "--no-production"]);
      await hub.enrol(host, "n1", "dev", ["--placement"]);
      host.spawnTugd(["agent"]);
      const dir = tempDir(project("old", 'volumes: ["rows:/rows"]', "volumes: {rows: }"));
      const slowly = { intervalMs: 500 };
      const shown = (state) =>
        until(async () => new RegExp(`old +n1 +${state}`).test((await hub.tugd(["fleet"])).stdout), slowly);
      const publish = () => hub.ok(["publish", dir, "--env", "dev"]).then(() => shown("healthy"));
      // A save is refused while the node is at work.
      const place = (deployments) =>
        until(
          () => hub.ok(["placement", "apply", "-", "--env", "dev"], { input: JSON.stringify({ deployments }) }),
          slowly,
        );
      await publish();
      await hub.ok(["down", "old", "--env", "dev", "--purge-volumes", "--yes"]);
      await shown("down");
      await me.up(dir, "old");
      await me.sh("old-app-1", "echo kept > /rows/file");
      await me.ok("adopt", "old");
      await shown("local");
      await publish();

      await place({ old: { instances: [{ node: "n1" }] } });
      expect((await host.tugd(["handoff", "release", "old"])).stderr).toMatch(/old is placed.*pause old --stop/s);
      await me.ok("pause", "old", "--stop");
      await place({});
      const { compose_file } = await me.ok("handoff", "release", "old");
      await me.compose("/", ["-f", compose_file, "up", "-d"]);
      await shown("released");
      expect(await me.sh("old-app-1", "cat /rows/file")).toBe("kept");
    } finally {
      await hub.stop();
    }
  });
});
