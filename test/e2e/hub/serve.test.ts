import { X509Certificate } from "node:crypto";
import { chmodSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createAuthority, issueServerCertificate } from "../../../src/hub/http/tls/own-certificate.ts";
import { decodeJoin } from "../../../src/protocol/join.ts";
import {
  describeWith,
  freePort,
  type Network,
  spawnTugd,
  startHub,
  startNetwork,
  tempDir,
  tugd,
  until,
  writeFiles,
} from "../../lab/index.ts";
import { addWireNode } from "./wire.ts";

async function hubForTest(options = {}) {
  const hub = await startHub(options);
  onTestFinished(() => void hub.stop("SIGKILL"));
  return hub;
}

async function certificateFiles(dir: string, host: string) {
  const authority = await createAuthority(Date.now());
  const { cert, key } = await issueServerCertificate(authority, [host], Date.now());
  writeFiles(dir, { "ca.pem": authority.cert, "cert.pem": cert, "key.pem": key });
  return ["ca", "cert", "key"].flatMap((name) => [`--tls-${name}`, join(dir, `${name}.pem`)]);
}

test("the data folder is private, serves one hub, keeps its admin token across restarts, and can write another", async () => {
  const hub = await hubForTest();
  for (const name of ["", ...readdirSync(hub.dataDir)])
    expect(statSync(join(hub.dataDir, name)).mode & 0o077, name).toBe(0);
  const second = await tugd(["hub", "serve", "--data-dir", hub.dataDir, "--listen", `127.0.0.1:${await freePort()}`]);
  expect(second).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("Another hub") });
  await hub.ok(["env", "add", "prod"]);
  await hub.restart("SIGKILL");
  expect((await hub.ok(["env", "list"])).envs).toHaveLength(2);
  expect(hub.log()).not.toContain(hub.token);
  await hub.stop();
  const again = await hubForTest({ dataDir: hub.dataDir, args: ["--new-admin-token"] });
  expect(again.token).not.toBe(hub.token);
  expect((await again.ok(["token", "list"])).tokens).toMatchObject([{ state: "active" }, { state: "active" }]);
});

test("SIGTERM answers long polls at once, and leaves the whole database in one file", async () => {
  const hub = await hubForTest({ args: ["--limit", "long_poll_s=280"] });
  const node = await addWireNode(hub, "a");
  const { cursor } = await node.checkin();
  const polling = node.checkin({ cursor, wait_s: 280, agent_version: "polling" });
  await until(async () => (await hub.ok(["node", "list"])).nodes[0].agent_version === "polling");
  expect((await hub.stop()).exitCode).toBe(0);
  expect(await polling).toMatchObject({ cursor });
  expect(statSync(join(hub.dataDir, "hub.db-wal"), { throwIfNoEntry: false })?.size ?? 0).toBe(0);
});

test("the operator's certificate is served, its CA is pinned in join strings, and SIGHUP reads a renewed one", async () => {
  const [dir, port] = [tempDir(), await freePort()];
  const server = spawnTugd([
    "hub",
    "serve",
    "--data-dir",
    dir,
    "--listen",
    `127.0.0.1:${port}`,
    ...(await certificateFiles(dir, "127.0.0.1")),
  ]);
  onTestFinished(() => void server.stop("SIGKILL"));
  await until(() => server.output.includes("Listening on"));
  const add = (env = {}) =>
    tugd(
      [
        "node",
        "add",
        "a",
        "--env",
        "default",
        "--json",
        "--hub",
        `https://127.0.0.1:${port}`,
        "--token-file",
        join(dir, "admin.token"),
      ],
      { env },
    );
  const trusting = { TUGD_HUB_CA: join(dir, "ca.pem") };
  expect((await add()).exitCode).not.toBe(0);
  expect(decodeJoin((await add(trusting)).json().join).hub.ca).toBe(readFileSync(trusting.TUGD_HUB_CA, "utf8"));
  await certificateFiles(dir, "127.0.0.1");
  process.kill(server.pid, "SIGHUP");
  await until(() => server.output.includes("certificate again"));
  expect((await add(trusting)).exitCode).toBe(0);
});

test("the master key is changed through the hub and beside it, stays its owner's, and starts the hub", async () => {
  const hub = await hubForTest();
  const keyFile = join(hub.dataDir, "master.key");
  const keys = new Set([readFileSync(keyFile, "utf8")]);
  chmodSync(keyFile, 0o440);
  for (const flags of [[], ["--data-dir", hub.dataDir]]) {
    const { old_key_file } = await hub.ok(["hub", "rotate-key", ...flags]);
    expect(readFileSync(old_key_file, "utf8")).toBe([...keys].at(-1));
    keys.add(readFileSync(keyFile, "utf8"));
  }
  expect([keys.size, statSync(keyFile).mode & 0o777]).toEqual([3, 0o440]);
  expect((await hub.ok(["fleet"])).warnings).toEqual([]);
  await hub.restart();
  expect((await hub.tugd(["events"])).stdout).toContain("key.rotated");
  expect((await hub.tugd(["hub", "rotate-key", "--data-dir", tempDir()])).stderr).toContain("holds no hub's database");
});

test("behind a proxy, nodes are given the proxy's address", async () => {
  const hub = await hubForTest({ args: ["--behind-proxy", "--public-url", "https://hub.example/tugd/"] });
  expect(decodeJoin((await hub.ok(["node", "add", "a", "--env", "default"])).join).hub).toEqual({
    url: "https://hub.example/tugd",
  });
});

test("a mistake in the flags or the files is named before the hub listens", async () => {
  const serve = async (args: string[], files = {}) => {
    const { exitCode, stderr } = await tugd([
      "hub",
      "serve",
      "--data-dir",
      tempDir(files),
      "--listen",
      `127.0.0.1:${await freePort()}`,
      ...args,
    ]);
    return `${exitCode} ${stderr}`;
  };
  const database = `postgres://tugd:hunter2@127.0.0.1:${await freePort()}/tugd`;
  expect(await serve(["--listen", "8770"])).toMatch(/^2 .*not an address/);
  expect(await serve(["--behind-proxy"])).toMatch(/^2 .*proxy's address/);
  expect(await serve(["--limit", "event=5"])).toMatch(/^2 .*Did you mean events/s);
  expect(await serve(await certificateFiles(tempDir(), "elsewhere.example"))).toMatch(
    /^78 .*elsewhere.example, not 127.0.0.1/,
  );
  expect(await serve([], { "hub.db": "not a database, but long enough to look like one".repeat(20) })).toMatch(
    /^1 .*STATE_DAMAGED/,
  );
  const unreachable = await serve(["--database-url", database]);
  expect(unreachable).toMatch(/^75 .*Cannot open the PostgreSQL database/);
  expect(unreachable).not.toContain("hunter2");
});

describeWith(["network"], "off loopback", () => {
  test("the hub makes a certificate, join strings pin its CA, and that CA outlives a restart", async () => {
    const network: Network = await startNetwork();
    onTestFinished(() => network.stop());
    const hub = await hubForTest({ on: await network.addMachine() });
    const { hub: pinned } = decodeJoin((await hub.ok(["node", "add", "a", "--env", "default"])).join);
    expect(pinned.url).toMatch(/^https:/);
    expect(new X509Certificate(pinned.ca).ca).toBe(true);
    await hub.restart();
    await hub.ok(["fleet", "--hub-ca", join(tempDir({ "ca.pem": pinned.ca }), "ca.pem")]);
    expect((await hub.tugd(["fleet"], { env: { TUGD_HUB_CA: undefined } })).stderr).toMatch(/certificate/);
    expect((await hub.tugd(["fleet", "--hub", hub.url.replace("https", "http")])).stderr).toMatch(/Plain HTTP/i);
  });
});
