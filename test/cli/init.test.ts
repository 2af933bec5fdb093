import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { expect, onTestFinished, test, vi } from "vitest";
import { define } from "../../src/cli/author/init.ts";
import { tempDir } from "../lab/files.ts";

const COMPOSE = "name: shop\nservices: {app: {image: app}}\n";

async function init(dir: string) {
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  onTestFinished(() => write.mockRestore());
  const command = new Command();
  define(command);
  await command.parseAsync([dir, "--yes"], { from: "user" });
  return write.mock.calls.map(([text]) => text).join("");
}

test("init tells where a node will look for a secret that tugd.yaml already names", async () => {
  const printed = await init(
    tempDir({
      "compose.yaml": COMPOSE,
      ".env": "DB_PASSWORD=hunter2\nAPI_TOKEN=hunter3\n",
      "tugd.yaml": "secrets:\n  DB_PASSWORD: {path: main db, key: password}\n",
    }),
  );
  expect(printed).toContain("  tugd secret set 'main db' --env ENV --key password\n");
  expect(printed).toContain("  tugd secret set shop/API_TOKEN --env ENV\n");
});

test("init leaves a .env alone when rewriting it would change a value", async () => {
  const dir = tempDir({ "compose.yaml": COMPOSE });
  const latin1 = Buffer.from("DB_PASSWORD=pässword\n", "latin1");
  writeFileSync(join(dir, ".env"), latin1);
  await expect(init(dir)).rejects.toMatchObject({ code: "INPUT_INVALID", message: ".env is not UTF-8." });
  expect(readFileSync(join(dir, ".env"))).toEqual(latin1);
  expect(existsSync(join(dir, "tugd.secrets.json"))).toBe(false);
});
