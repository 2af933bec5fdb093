import { allBut, BUSY_WORKERS, runOf } from "../vitest.config.ts";

const LONG = [
  "test/e2e/**",
  "test/sim/{simulation,mutations}.test.ts",
  "test/scenarios/{backups,crash-loops,gates,image-updates,moves,snapshots,upgrades}.test.ts",
  "test/fuzz/**",
  "test/hub/*.test.ts",
  "test/hub/*/*.test.ts",
  "**/*.property.test.ts",
];

export default runOf(allBut(LONG), { env: { TUGD_QUICK: "1" }, maxWorkers: BUSY_WORKERS });
