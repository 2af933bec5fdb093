import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { bundleForBrowserInTests } from "./packaging/browser-bundle.mjs";
import { LongestFirst } from "./test/lab/longest-first.ts";

export default defineConfig({
  plugins: [bundleForBrowserInTests],
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["test/lab/whole-run.ts"],
    setupFiles: ["test/lab/each-file.ts"],
    // A worker loads the source once, for all its files. So a file must leave globals as it found them.
    isolate: false,
    sequence: { sequencer: LongestFirst },
    // End-to-end tests often wait for engines, so more workers than cores finish sooner.
    maxWorkers: Math.min(2 * availableParallelism() + 1, 8),
    // Deadlines only end a test that hangs; a loaded machine must never reach them.
    testTimeout: 300_000,
    hookTimeout: 300_000,
  },
});
