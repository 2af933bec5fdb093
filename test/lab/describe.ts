import { describe, test } from "vitest";
import { lacking } from "./components.mjs";

/**
 * A suite that needs real components. Without them it is skipped loudly, or fails when `CI` is set.
 * `npm run test:quick` leaves it out.
 */
export function describeWith(components: string[], name: string, suite: () => void | Promise<void>): void {
  if (process.env.TUGD_QUICK) {
    test.skip(name, () => {});
    return;
  }
  // A host has Compose, and the newest engine unless a test asks for another.
  const missing = lacking(components.includes("engine") ? [...components, "compose", "engine-28"] : components);
  if (missing.length === 0) {
    describe(name, suite);
    return;
  }
  const reason = `"${name}" needs ${missing.join(", ")}. Run \`npm run setup\` as root.`;
  if (process.env.CI) {
    test(name, () => {
      throw new Error(reason);
    });
    return;
  }
  process.stderr.write(`SKIPPED: ${reason}\n`);
  test.skip(name, () => {});
}
