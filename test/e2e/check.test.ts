import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { composeEnv, composeVersions, describeWith, tempDir, tugd } from "../lab/index.ts";

const cases = readFileSync(new URL("../fixtures/compose-checks.jsonl", import.meta.url), "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));

for (const version of composeVersions) {
  describeWith(["compose"], `tugd check, on Compose ${version}`, () => {
    test.each(cases)("$name: $refusal", async ({ files, refusal }) => {
      const result = await tugd(["check", tempDir(files), "--json"], { env: composeEnv(version) });
      const refusals = refusal ? [{ code: refusal, detail: expect.any(String) }] : [];
      expect(JSON.parse(result.stdout)).toEqual({ ok: !refusal, refusals });
      expect(result.exitCode).toBe(refusal ? 1 : 0);
    });
  });
}
