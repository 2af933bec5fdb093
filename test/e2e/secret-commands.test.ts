import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { describeWith, type Hub, startHub, startVault, tempDir, tugd, type Vault } from "../lab/index.ts";
import { nodeFrom } from "../node/credentials/test-node.ts";

const DB = [{ path: "db" }];
const set = (hub: Hub, input: string | Uint8Array, ...args: string[]) =>
  hub.tugd(["secret", "set", "db", "--env", "default", ...args], { input });
const SHOP = {
  "compose.yaml": "services: {web: {image: busybox}}",
  "tugd.yaml": "stack: shop\nsecrets: {DB: {path: db}}",
};

/** A node with a stack that names `db`. */
async function nodeOf(hub: Hub) {
  const { join } = await hub.ok(["node", "add", "n1", "--env", "default"]);
  await hub.ok(["publish", tempDir(SHOP), "--env", "default"]);
  return nodeFrom(join);
}

describe("with the built-in store", () => {
  let hub: Hub;
  beforeAll(async () => {
    hub = await startHub();
  });
  afterAll(() => hub?.stop());

  test("`secret set` drops one final newline unless --raw, and prints no value", async () => {
    const results = [await set(hub, "\uFEFFhunter22 \r\n"), await set(hub, "a\nb\n", "--key", "pem", "--raw")];
    results.push(await hub.tugd(["secret", "list", "--env", "default"]));
    expect(results[2].stdout).toMatch(/db +pem, value +2/);
    expect(results.map((result) => result.output).join() + hub.log()).not.toContain("hunter22");
    expect(await (await nodeOf(hub)).read([...DB, { path: "db", key: "pem" }])).toEqual(["hunter22 ", "a\nb\n"]);
  });

  test("`secret set` and `secret rollback` say which stacks use it, as the list does", async () => {
    expect((await set(hub, "typo")).stdout).toContain("Used by shop.");
    const { stdout } = await hub.tugd(["secret", "rollback", "db", "--env", "default"]);
    expect(stdout).toMatch(/its version 2 again \(version 4\).*tugd refresh shop --env default/s);
    expect((await hub.tugd(["secret", "list", "--env", "default"])).stdout).toMatch(/USED BY\ndb .* shop/);
    expect((await hub.tugd(["secret", "rollback", "db", "--env", "default", "--to", "v1"])).exitCode).toBe(2);
  });

  test("a publish and its dry run name what is missing, and `secret import` stores what `init` moved out", async () => {
    await hub.ok(["env", "add", "imported"]);
    const dir = tempDir({
      "compose.yaml": "name: blog\nservices: {web: {image: busybox, env_file: .env}}",
      ".env": "DB_PASSWORD=planted-password\nAPI_TOKEN=planted-token\n",
    });
    await hub.ok(["init", dir, "--yes"]);
    for (const flags of [[], ["--dry-run"]]) {
      const { exitCode, output } = await hub.tugd(["publish", dir, "--env", "imported", ...flags]);
      expect([exitCode, ...output.match(/tugd secret set .*/g).sort()]).toEqual([
        1,
        "tugd secret set blog/API_TOKEN --env imported",
        "tugd secret set blog/DB_PASSWORD --env imported",
      ]);
    }
    const importing = ["secret", "import", join(dir, "tugd.secrets.json"), "--env", "imported"];
    expect(await hub.tugd(importing)).toMatchObject({ exitCode: 0, output: expect.not.stringContaining("planted") });
    expect((await hub.ok(importing)).secrets).toMatchObject(Array(2).fill({ version: 1, changed: [] }));
    await hub.ok(["publish", dir, "--env", "imported"]);
  });

  test("`secret set` refuses no input, binary input, and a value among its arguments", async () => {
    expect((await set(hub, "")).stderr).toContain("No value came on stdin");
    expect((await set(hub, Buffer.from([0xff, 0xfe, 0x41]))).stderr).toContain("not UTF-8");
    const asArgument = await set(hub, "", "hunter22");
    expect([asArgument.exitCode, asArgument.output.includes("hunter22")]).toEqual([2, false]);
  });

  test("`secret delete` removes what it names, and for good only with --yes", async () => {
    const { version } = await hub.ok(["secret", "delete", "db", "--env", "default"]);
    expect(await hub.ok(["secret", "undelete", "db", "--env", "default"])).toMatchObject({ version });
    await hub.ok(["secret", "delete", "db", "--env", "default", "--all-versions", "--yes"]);
    expect(await hub.ok(["secret", "list", "--env", "default"])).toEqual({ secrets: [] });
  });

  test("a backup, by the API or from the folder, becomes a hub that waits for its review", async () => {
    const dir = tempDir({ notes: "mine" });
    const [file, dataDir] = [join(dir, "backup"), join(dir, "hub")];
    await set(hub, "hunter22");
    expect(await hub.ok(["hub", "backup", file, "--data-dir", hub.dataDir, "--without-key"])).toMatchObject({
      holds_key: false,
    });
    expect(await hub.ok(["hub", "backup", file])).toMatchObject({ holds_key: true });
    expect(statSync(file).mode & 0o777).toBe(0o600);
    for (const other of [join(dir, "notes"), join(hub.dataDir, "hub.db")]) {
      expect((await hub.tugd(["hub", "backup", other])).stderr).toContain("is not an earlier backup");
    }
    expect(readFileSync(join(dir, "notes"), "utf8")).toBe("mine");

    await hub.ok(["hub", "restore", file, "--data-dir", dataDir]);
    const restored = await startHub({ dataDir });
    onTestFinished(async () => void (await restored.stop()));
    expect((await restored.tugd(["hub", "review"])).stdout).toContain("Not heard since the restore: n1.");
    expect((await restored.tugd(["hub", "review", "--accept"])).exitCode).toBe(1);
    await restored.ok(["hub", "review", "--accept", "--allow-offline"]);
    expect(await (await nodeOf(restored)).read(DB)).toEqual(["hunter22"]);
  });
});

describeWith(["vault"], "`hub vault-setup`", () => {
  let vault: Vault;
  beforeAll(async () => {
    vault = await startVault();
  });
  afterAll(() => vault?.stop());

  test("prepares a Vault before the hub first starts, can be run again, and robs no other hub of its mount", async () => {
    const setUp = (dataDir: string, ...args: string[]) =>
      tugd(["hub", "vault-setup", "--data-dir", dataDir, ...args], { env: vault.env });
    const dataDir = join(tempDir(), "hub");
    const mounts = ["--vault-mount", "tugd/nodes", "--vault-kv-mount", "apps/"];
    expect((await setUp(dataDir, ...mounts)).exitCode).toBe(0);
    const hub = await startHub({ dataDir, args: ["--vault-addr", vault.addr, ...mounts] });
    onTestFinished(async () => void (await hub.stop()));
    await hub.ok(["hub", "vault-setup"], { env: vault.env });
    expect((await setUp(tempDir(), ...mounts)).stderr).toContain("trusts another signer");
    expect((await hub.tugd(["hub", "vault-setup"], { env: { VAULT_TOKEN: "wrong" } })).stderr).toContain("FORBIDDEN");

    expect((await vault.request("GET", "apps/config")).data.max_versions).toBe(100);
    await set(hub, "hunter22");
    expect((await vault.request("GET", "apps/data/default/db")).data.data).toEqual({ value: "hunter22" });
    const node = await nodeOf(hub);
    expect((await node.checkIn()).json.vault).toEqual({ mount: "apps" });
    expect(await node.read(DB)).toEqual(["hunter22"]);
  });
});
