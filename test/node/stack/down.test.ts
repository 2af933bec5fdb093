import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Failure } from "../../../src/core/failure.ts";
import { Redactor } from "../../../src/core/redactor.ts";
import { admitAll } from "../../../src/node/stack/gates.ts";
import { reconcileStack } from "../../../src/node/stack/reconcile.ts";
import { noSpec } from "../../../src/node/stack/spec.ts";
import { withStack } from "../../../src/node/stack/stack.ts";
import { takeDown } from "../../../src/node/stack/steps/down.ts";
import { systemClock } from "../../../src/platform/clock.ts";
import { defaultConfig } from "../../../src/platform/config.ts";
import { systemDisk } from "../../../src/platform/disk.ts";
import { kernelLocks } from "../../../src/platform/locks.ts";
import { silentLog } from "../../../src/platform/log.ts";
import { tempDir } from "../../lab/index.ts";

const DATA = "stacks/shop/data/orders.db";
const { signal } = new AbortController();

/** Whether the data outlives a `down` that is cut short, and the tick that finishes it. */
async function keepsData(down: { purge: boolean }): Promise<boolean> {
  const node = {
    config: { ...defaultConfig(), volumes_on_absent: "purge" },
    stateDir: tempDir({ [DATA]: "written by a container" }),
    engine: { startedAtMs: async () => null, containers: async () => [], projectVolumes: async () => [] },
    compose: { run: () => Promise.reject(new Failure("INTERRUPTED", "Stopped.")) },
    disk: systemDisk,
    locks: kernelLocks,
    clock: systemClock,
    log: silentLog,
    redactor: new Redactor(),
    admission: admitAll,
  };
  const begun = withStack(node, "shop", { waitMs: 0, signal }, async (stack) => {
    await stack.record({ history: ["a".repeat(64)] });
    await takeDown(stack, { generation: null, ...down }, signal);
  });
  await expect(begun).rejects.toMatchObject({ code: "INTERRUPTED" });

  const compose = { run: async () => ({ ok: true, timedOut: false, stdout: "", stderr: "" }) };
  expect(await reconcileStack({ ...node, compose }, noSpec("shop"), { signal })).toMatchObject({
    summary: { result: "down" },
  });
  return existsSync(join(node.stateDir, DATA));
}

test("a stack that moves to another node keeps its data, even if its eviction is interrupted", async () => {
  expect(await keepsData({ purge: false })).toBe(true);
});

test("an interrupted down still purges where the node is set to", async () => {
  expect(await keepsData({ purge: true })).toBe(false);
});
