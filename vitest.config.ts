import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { bundleForBrowserInTests } from "./packaging/browser-bundle.mjs";

export default defineConfig({
  plugins: [bundleForBrowserInTests],
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["test/lab/whole-run.ts"],
    setupFiles: ["test/lab/each-file.ts"],
    // End-to-end tests mostly wait for engines, so more workers than cores finish sooner.
    maxWorkers: Math.min(2 * availableParallelism(), 8),
    // Deadlines only end a test that hangs; a loaded machine must never reach them.
    testTimeout: 300_000,
    hookTimeout: 300_000,
  },
});
