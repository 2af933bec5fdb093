import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../../lab/index.ts";
import { MINUTE, nodeFrom } from "../../node/credentials/test-node.ts";
import { onBothDatabases } from "../harness.ts";
import { vaultContract } from "./contract.ts";
import { operatorOf } from "./operator.ts";

const DB = [{ path: "db" }];

onBothDatabases("the built-in store", (open, dialect) => {
  vaultContract((tokenLife) => open({ listen: true, vault: { tokenLife } }));

  test("a grant is short-lived", async () => {
    const hub = await open({ listen: true });
    const node = await nodeFrom(await (await operatorOf(hub)).join());
    hub.advance(62 * MINUTE);
    await expect(node.checkIn()).rejects.toThrow(/expired/);
  });

  test("does not give a value that was moved to another row", async () => {
    const hub = await open({ listen: true });
    const operator = await operatorOf(hub);
    await operator.set("other", "hunter22");
    await operator.give(["db"]);
    await operator.forget("db");
    await hub.hub.db.updateTable("secret_versions").set({ path: "db" }).execute();
    await expect((await operator.enrolled()).read(DB)).rejects.toMatchObject({ code: "VAULT_UNAVAILABLE" });
    await hub.ok("DELETE", `${operator.secrets}?path=db&all_versions=true`);
  });

  test("erases a deleted version only when that makes room for a new one", async () => {
    const hub = await open({ limits: { secret_store_bytes: 30_000 } });
    const operator = await operatorOf(hub);
    const remove = () => hub.ok("DELETE", `${operator.secrets}?path=db`);
    const undelete = () => hub.call("POST", `${operator.secrets}/undelete`, { path: "db" });
    await operator.set("db", "x".repeat(15_000));
    await remove();
    await operator.set("small", "x");
    await expect(operator.set("huge", "x".repeat(40_000))).rejects.toThrow("TOO_LARGE");
    expect((await undelete()).status).toBe(200);

    await remove();
    await operator.set("large", "x".repeat(15_000));
    expect((await undelete()).body.detail).toContain("has been erased");
  });

  test.runIf(dialect === "sqlite")("keeps a version that a node's bundle pins, beyond the last 100", async () => {
    const operator = await operatorOf(await open({ listen: true }));
    const node = await operator.enrolled();
    const pinned = [{ path: "db", version: 1 }];
    await operator.set("db", "pinned");
    await operator.name(pinned);
    for (let version = 2; version <= 102; version++) await operator.set("db", "newer");

    expect(await node.read(pinned)).toEqual(["pinned"]);
    await expect(node.read([{ path: "db", version: 2 }])).rejects.toThrow("no such version");
  });

  test("does not start with a missing or wrong master key", async () => {
    const masterKeyFile = join(tempDir({ key: `${"k".repeat(40)}\n` }), "key");
    const first = await open({ vault: { masterKeyFile } });
    await first.close();
    const again = () => open({ ...first.same, vault: { masterKeyFile } });
    writeFileSync(masterKeyFile, `\uFEFF${"k".repeat(40)} \r\n`);
    await (await again()).close();
    writeFileSync(masterKeyFile, "x".repeat(40));
    await expect(again()).rejects.toThrow(/does not open/);
    rmSync(masterKeyFile);
    await expect(again()).rejects.toThrow(/is missing/);
  });

  test.runIf(dialect === "sqlite")("keeps no value, token, grant or private key readable in its files", async () => {
    const hub = await open({ listen: true });
    const operator = await operatorOf(hub);
    await operator.set("db", "planted-secret");
    await operator.name(DB);
    const node = await operator.enrolled();
    await node.read(DB);
    const files = readdirSync(hub.dataDir).map((name) => readFileSync(join(hub.dataDir, name), "latin1"));
    for (const text of [
      "planted-secret",
      btoa("planted-secret").slice(0, 16),
      node.token(),
      node.grant,
      "PRIVATE KEY",
    ]) {
      expect(files.filter((content) => content.includes(text))).toHaveLength(0);
    }
    expect(statSync(join(hub.dataDir, "master.key")).mode & 0o777).toBe(0o600);
  });

  test.runIf(dialect === "postgres")(
    "hubs that share only a database honour each other's grants and revocations",
    async () => {
      const first = await open({ listen: true });
      const dataDir = tempDir({
        "admin.token": first.adminToken,
        "master.key": readFileSync(join(first.dataDir, "master.key"), "utf8"),
      });
      const second = await open({ listen: true, dataDir, databaseUrl: first.same.databaseUrl });
      const operator = await operatorOf(first);
      await operator.set("db", "hunter22");
      await operator.name(DB);
      const node = await nodeFrom(await operator.join(), { hub: { url: second.url } });
      expect(await node.read(DB)).toEqual(["hunter22"]);
      await operator.revoke();
      await expect(node.checkIn()).rejects.toMatchObject({ code: "AGENT_UNAUTHENTICATED" });
    },
  );
});
