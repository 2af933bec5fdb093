import { afterAll, describe, expect, test } from "vitest";
import { bundle } from "../sim/campaign.mjs";
import { cappedProcess, type Order } from "./capped.ts";
import { fuzzers } from "./fuzzers/index.ts";
import { states } from "./fuzzers/states.ts";

const { TUGD_FUZZ_FACTOR, TUGD_FUZZ_REPLAY } = process.env;
const factor = Number(TUGD_FUZZ_FACTOR || 1);
if (!(factor > 0)) throw new Error("TUGD_FUZZ_FACTOR must be a number above 0.");

const caps = { cpuS: 20, heapMib: 512, residentMib: 1024 };
const real = await cappedProcess("./fuzzers/index.ts", caps);
const simulated = await cappedProcess((outfile) => bundle("test/fuzz/simulated-child.ts", outfile), caps);
afterAll(() => Promise.all([real.stop(), simulated.stop()]));
const capped = { run: (order: Order) => (order.name === states.name ? simulated : real).run(order) };

if (TUGD_FUZZ_REPLAY) {
  test("the replayed input passes", async () => expect(await capped.run(JSON.parse(TUGD_FUZZ_REPLAY))).toBe(1));
} else {
  for (const { name, runs: usual, extremes = {} } of [...fuzzers, states]) {
    const runs = Math.ceil(usual * factor);
    describe(name, () => {
      test(`${runs} random inputs`, { timeout: 300_000 * Math.min(Math.ceil(factor), 5000) }, async () => {
        expect(await capped.run({ name, runs })).toBe(runs);
      });
      test.each(Object.entries(extremes))("%s", async (_, input) => expect(await capped.run({ name, input })).toBe(1));
    });
  }
}
