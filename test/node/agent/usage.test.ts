import { expect, test } from "vitest";
import { steadied } from "../../../src/node/agent/usage.ts";

const figures = { cpus: 4, load: 1, memory_bytes: 8e9, memory_percent: 50, disk_bytes: 1e11, disk_percent: 89 };
const LATER_MS = 300_000;

test.each([
  [{ load: 1.9, memory_percent: 54, disk_percent: 88 }, LATER_MS, false],
  [{ load: 9, memory_percent: 99 }, 1000, false],
  [{ load: 2 }, LATER_MS, true],
  [{ memory_percent: 45 }, LATER_MS, true],
  [{ disk_percent: 87 }, 1000, true],
  [{ disk_percent: 90 }, 1000, true],
])("a move to %j after %i ms changes the check-in: %s", (moved, afterMs, isTold) => {
  const now = { ...figures, ...moved };
  expect(steadied({ figures, at_ms: 0 }, now, afterMs).figures).toEqual(isTold ? now : figures);
});
