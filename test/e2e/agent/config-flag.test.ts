import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir, tugd } from "../../lab/index.ts";

test("a --config that names no file gets a warning, and a host that has no config gets none", async () => {
  const missing = join(tempDir(), "agent.yml");
  const named = await tugd(["status", "--config", missing]);
  expect(named.exitCode).toBe(0);
  expect(named.stderr).toContain(`warning: There is no ${missing}, so this runs with no config.`);
  expect(await tugd(["status"])).toMatchObject({ exitCode: 0, stderr: "" });
});
