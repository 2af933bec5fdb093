import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { bundleForBrowserInTests } from "./packaging/browser-bundle.mjs";
import { LongestFirst } from "./test/lab/longest-first.ts";
import { onNewerNode } from "./test/lab/newer-node.ts";

const SCENARIOS = "test/scenarios/**/*.test.ts";
/** End-to-end tests often wait for engines, so more workers than cores finish sooner. */
const WORKERS = Math.min(2 * availableParallelism() + 1, 8);
/** For tests that never wait. Each further worker would load the source again, and have V8 compile it again. */
export const BUSY_WORKERS = Math.min(availableParallelism(), 8);
/** Most objects die young, code comes up again in later files, and no core is free to help with collecting. */
const V8_FLAGS = ["--max-semi-space-size=32", "--no-flush-bytecode", "--single-threaded-gc"];
// In a project, `maxWorkers` would overrule the flag of that name.
const unlessGiven = (maxWorkers: number) =>
  process.argv.some((arg) => /^--max-?workers/i.test(arg)) ? {} : { maxWorkers };

/** The settings of a run. Each of `groups` has the files that may share a worker. */
export function runOf(groups: object[], { maxWorkers = WORKERS, ...settings } = {}) {
  const shared = {
    // A worker loads the source once, for all its files. So a file must leave globals as it found them.
    isolate: false,
    execArgv: V8_FLAGS,
    setupFiles: ["test/lab/each-file.ts"],
    tags: [{ name: "slow", description: "Takes seconds, so `npm run test:quick` leaves it out." }],
    // Deadlines only end a test that hangs; a loaded machine must never reach them.
    testTimeout: 300_000,
    hookTimeout: 300_000,
    ...settings,
  };
  const projects = groups.map((group) => ({
    plugins: [bundleForBrowserInTests],
    test: { ...shared, experimental: { fsModuleCache: true }, ...group },
  }));
  const whole = { globalSetup: ["test/lab/whole-run.ts"], sequence: { sequencer: LongestFirst } };
  return defineConfig({ test: { ...shared, ...whole, maxWorkers, projects } });
}

/** A scenario replaces the clock and the timers, which nothing that an earlier file left in its worker may meet. */
export const allBut = (left: string[]) => [
  { name: "tests", include: ["test/**/*.test.ts"], exclude: [SCENARIOS, ...left] },
  {
    name: "scenarios",
    include: [SCENARIOS],
    exclude: left,
    pool: onNewerNode,
    sequence: { groupOrder: 1 },
    ...unlessGiven(BUSY_WORKERS),
  },
];

export default runOf(allBut([]));
