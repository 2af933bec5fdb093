import { randomBytes } from "node:crypto";
import { appendFileSync, readdirSync, rmSync, statfsSync, statSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { attempt } from "../../../src/core/attempt.ts";
import { addNode, type Bundle, bundleOf, publish, stackPath, states, type WireNode } from "../../hub/fleet.ts";
import type { TestHub } from "../../hub/harness.ts";
import { describeWith, type Hub, type Machine, program, start, startHub, tempDir, until } from "../../lab/index.ts";

const MIB = 2 ** 20;
const pathOf = (bundle: Bundle) => `${stackPath(bundle.stack)}/bundles/${bundle.sha}`;
const weighing = (mib: number) => bundleOf("1", { "blob.bin": randomBytes(mib * MIB) });

describeWith(["small-disk"], "a hub on a disk of 24 MiB", () => {
  const args = ["--insecure-http"];
  let holder: ReturnType<typeof start>;
  let disk: string;
  let inside: Machine["inside"];
  let hub: Hub;
  let api: TestHub;
  let nodes: WireNode[];
  let first: Bundle;

  const freeMib = () => (statfsSync(disk).bavail * statfsSync(disk).bsize) / MIB;
  const sizeOf = (name: string) => statSync(join(hub.dataDir, name)).size;
  const warnings = async () => (await api.ok("GET", "/v1/fleet")).warnings;

  /** As another program would: it takes every block that is free. */
  function fill() {
    for (const bytes of [MIB, 4096])
      while (attempt(() => appendFileSync(join(disk, "filler"), Buffer.alloc(bytes)) ?? true));
    expect(freeMib()).toBe(0);
  }

  beforeAll(async () => {
    const dir = tempDir();
    const script = '"$0" -t tmpfs -o size=24m tmpfs "$1" && echo ready && exec sleep infinity';
    holder = start(["unshare", "--mount", "--propagation", "private", "sh", "-c", script, program("mount"), dir]);
    await until(() => holder.stdout.includes("ready"));
    disk = `/proc/${holder.pid}/root${dir}`;
    inside = (argv) => [program("nsenter"), "--target", String(holder.pid), "--mount", "--", ...argv];
    hub = await startHub({ dataDir: join(disk, "hub"), args, on: { address: "127.0.0.1", inside } as Machine });

    async function call(method: string, path: string, body?: unknown, { token = hub.token } = {}) {
      const reply = await fetch(hub.url + path, {
        method,
        headers: { connection: "close", ...(token && { authorization: `Bearer ${token}` }) },
        body: body instanceof Uint8Array ? body : JSON.stringify(body),
      });
      const bytes = Buffer.from(await reply.arrayBuffer());
      return { status: reply.status, bytes, body: attempt(() => JSON.parse(`${bytes}`)) };
    }
    async function ok(...given: Parameters<typeof call>) {
      const { status, body } = await call(...given);
      expect(status, JSON.stringify(body)).toBeLessThan(300);
      return body;
    }
    api = { call, ok } as unknown as TestHub;
    nodes = [await addNode(api, "a"), await addNode(api, "b")];
    first = await weighing(1);
    await publish(api, first);
    for (const node of nodes) await node.tick();
  });

  afterAll(async () => {
    await hub?.kill();
    await holder?.stop("SIGKILL");
  });

  test("refuses an upload that does not fit, whether or not it states its size, and keeps none of it", async () => {
    const before = freeMib();
    const folder = tempDir({
      "compose.yaml": "services: {web: {image: busybox}}\n",
      "blob.bin": randomBytes(25 * MIB),
    });
    const refused = await hub.tugd(["publish", folder, "--env", "default", "--stack", "shop"]);
    expect([refused.exitCode, refused.stderr]).toEqual([1, expect.stringContaining("no room for this bundle")]);

    const large = await weighing(25);
    const body = new Blob([large.archive]).stream();
    const headers = { authorization: `Bearer ${hub.token}` };
    const reply = await fetch(hub.url + pathOf(large), { method: "PUT", body, duplex: "half", headers });
    expect([reply.status, (await reply.json()).code]).toEqual([507, "DISK_FULL"]);
    expect(freeMib()).toBeGreaterThan(before - 0.1);
    expect(await warnings()).toEqual([]);
  });

  test("takes back the room of an upload that its own death cut off", async () => {
    const [before, bundle] = [freeMib(), await weighing(10)];
    const headers = { authorization: `Bearer ${hub.token}` };
    const upload = request(hub.url + pathOf(bundle), { method: "PUT", headers }).on("error", () => undefined);
    upload.write(bundle.archive.subarray(0, 9 * MIB));
    await until(() => freeMib() < before - 8);
    await hub.kill();
    upload.destroy();
    fill();
    await hub.restart();
    rmSync(join(disk, "filler"));
    expect(freeMib()).toBeGreaterThan(before - 0.5);
    await until(async () => (await warnings()).length === 0);
  });

  test("takes a bundle that it holds although there is no room for a second copy, and refuses a backup", async () => {
    const bundle = await weighing(11);
    for (const _ of [1, 2]) await api.ok("PUT", pathOf(bundle), bundle.archive);
    expect((await api.call("GET", pathOf(bundle))).bytes.equals(bundle.archive)).toBe(true);
    expect((await api.call("POST", "/v1/backup", {})).body).toMatchObject({ code: "DISK_FULL" });
  });

  test("when something else has filled it, says so, and still starts, takes down and revokes", async () => {
    const [stays, goes] = nodes;
    await api.ok("POST", "/v1/tokens", { name: "ci", role: "deployer" });
    await hub.stop();
    fill();
    await hub.restart();
    fill();
    const chatter = { stack: "shop", sha: first.sha, result: "failed", log_tail: "x".repeat(60_000), work: "heal" };
    for (let count = 0; count < 50; count++)
      expect((await stays.call("POST", "/v1/agent/report", chatter)).status).toBe(503);
    expect((await hub.tugd(["fleet"])).output).toContain("cannot record what nodes report: its disk is full");
    const secret = await api.call("PUT", "/v1/envs/default/secrets", { path: "db", value: "x" });
    expect(secret.body).toMatchObject({ code: "DISK_FULL" });

    for (let count = 0; count < 100; count++) {
      fill();
      await api.ok("POST", "/v1/auth/token/renew-self", {}, { token: stays.token });
    }
    expect(sizeOf("hub.reserve")).toBeGreaterThan(2.5 * MIB);
    for (const [method, path] of [
      ["POST", `${stackPath()}/down`],
      ["POST", "/v1/nodes/b/revoke"],
      ["DELETE", "/v1/tokens/ci"],
    ]) {
      fill();
      await api.ok(method, path, {});
    }
    expect((await goes.call("POST", "/v1/agent/checkin", goes.checkinBody())).status).toBe(401);
    expect((await stays.checkin({ boot_id: "news" })).stacks).toMatchObject([{ action: "down" }]);
    await stays.report({ ...chatter, generation: 1 });
    await stays.tick();
    expect(await states(api)).toMatchObject({ a: "down" });
    expect((await stays.call("POST", "/v1/agent/report", chatter)).status).toBe(503);
    await hub.kill();
    fill();
    await hub.restart();
    expect(await states(api)).toMatchObject({ a: "down" });
  });

  test("prunes with no room, gives the log's room back too, and then records again", async () => {
    await hub.stop();
    const ageing = `new (require(process.argv[1]).DatabaseSync)(process.argv[2]).exec(
      "update bundles set uploaded_at = -size_bytes; pragma wal_checkpoint(truncate)"); process.exit()`;
    rmSync(join(disk, "filler"));
    const driver = join(import.meta.dirname, "../../../node_modules/@photostructure/sqlite/dist/index.cjs");
    const aged = await start(inside([process.execPath, "-e", ageing, driver, join(hub.dataDir, "hub.db")])).exited;
    expect(aged.output).toBe("");
    fill();
    args.push("--limit", "bundles_per_stack=1");
    await hub.restart();
    expect(sizeOf("hub.db") + sizeOf("hub.db-wal")).toBeLessThan(2 * MIB);
    await until(async () => (await warnings()).length === 0);
    expect(sizeOf("hub.reserve")).toBe(3 * MIB);
    await publish(api, await weighing(2));
    await nodes[0].tick();
    expect(await states(api)).toMatchObject({ a: "healthy" });
    expect(readdirSync(hub.dataDir).filter((name) => name[0] === ".")).toEqual([]);
  });
});
