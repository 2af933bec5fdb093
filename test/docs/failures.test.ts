import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { failures } from "../../src/core/failures/table.ts";

test("the runbook has every failure code, with its exit code, its retries and what to do", () => {
  const page = readFileSync(new URL("../../docs/failures.md", import.meta.url), "utf8");
  const rows = [...page.matchAll(/^\| `([A-Z_]+)` \| (\d+) \| (\w+) \| .+ \| .+ \|$/gm)].map((row) =>
    row.slice(1).join(" "),
  );
  const table = Object.entries(failures).map(([code, { exitCode, retry }]) => `${code} ${exitCode} ${retry}`);
  expect(rows.sort()).toEqual(table.sort());
});
