import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { standaloneEnv } from "../lab/cli.ts";
import { composeVersions, describeWith, tempDir } from "../lab/index.ts";
import { runWarm } from "../lab/warm.ts";

const cases = readFileSync(new URL("../fixtures/compose-checks.jsonl", import.meta.url), "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));

for (const version of composeVersions) {
  describeWith(["compose"], `tugd check, on Compose ${version}`, () => {
    let env: ReturnType<typeof standaloneEnv>;
    beforeAll(() => {
      env = standaloneEnv(version);
    });

    test.each(cases)("$name: $refusal", async ({ files, refusal }) => {
      const result = await runWarm(["check", tempDir(files), "--json"], { env });
      const refusals = refusal ? [{ code: refusal, detail: expect.any(String) }] : [];
      expect(JSON.parse(result.stdout)).toEqual({ ok: !refusal, refusals });
      expect(result.exitCode).toBe(refusal ? 1 : 0);
    });
  });
}
