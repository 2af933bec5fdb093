import { mkdirSync, readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { withWorkDir } from "../../src/platform/work-dir.ts";
import { tempDir } from "../lab/index.ts";

test("a killed command's folder is removed by the next, and no other is", async () => {
  const parent = tempDir();
  vi.stubEnv("TMPDIR", parent);
  onTestFinished(() => void vi.unstubAllEnvs());
  await withWorkDir("apply", async (running) => {
    const [, , namespace, pid, started] = basename(running).split("-");
    const killed = `tugd-apply-${namespace}-${pid}-${Number(started) - 1}-abcdef`;
    const others = [`tugd-apply-1-${pid}-1-abcdef`, "tugd-lab-abcdef"];
    for (const name of [killed, ...others]) mkdirSync(join(parent, name, "inside"), { recursive: true });

    await withWorkDir("publish", async () => undefined);
    expect(readdirSync(parent).sort()).toEqual([basename(running), ...others].sort());
  });
  expect(readdirSync(parent)).toHaveLength(2);
});
