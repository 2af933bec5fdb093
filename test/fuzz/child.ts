import { openSync, writeSync } from "node:fs";
import { inspect } from "node:util";
import fc from "fast-check";
import { type Fuzzer, peakResidentMib, unlessRefused } from "./fuzzer.ts";

/** Runs in the capped process, and does what capped.ts asks. */
export function serve(fuzzers: readonly Fuzzer[]): void {
  const [recordFile, dir, residentMib] = process.argv.slice(2);
  const record = openSync(recordFile, "w");
  let count = 0;

  async function attempt(fuzzer: Fuzzer, input: unknown) {
    // Written first, for a process that spins or has died can tell nothing.
    const replay = JSON.stringify({ name: fuzzer.name, input });
    writeSync(record, `${++count}\n${replay}\n`, 0);
    try {
      await unlessRefused(fuzzer.codes, () => fuzzer.check(JSON.parse(replay).input, dir));
    } finally {
      // The parent can miss a short peak. `maxRSS` is quick to read, but starts at the parent's own.
      const cap = Number(residentMib);
      if (process.resourceUsage().maxRSS / 1024 > cap && peakResidentMib(process.pid) > cap) process.exit(PAST_MEMORY);
    }
  }

  process.on("message", async ({ name, input, runs }) => {
    const fuzzer = fuzzers.find((each) => each.name === name);
    const property = fc.asyncProperty(runs ? fuzzer.inputs : fc.constant(input), (each) => attempt(fuzzer, each));
    const { failed, errorInstance, counterexample, numRuns } = await fc.check(property, { numRuns: runs ?? 1 });
    const replay = JSON.stringify({ name, input: counterexample?.[0] });
    process.send(failed ? { fault: inspect(errorInstance).slice(0, 2000), replay } : { ran: numRuns });
  });
  process.on("disconnect", () => process.exit());
}

export const PAST_MEMORY = 99;
