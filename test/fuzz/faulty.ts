import { join } from "node:path";
import fc from "fast-check";
import { Failure } from "../../src/core/failure.ts";
import { confined } from "./confined.ts";
import type { Fuzzer } from "./fuzzer.ts";

// Parsers that each go wrong on the input 7, to show that the harness notices.

const held = [];
const FAULTS = {
  spins() {
    for (;;);
  },
  "fills the heap"() {
    for (;;) held.push(new Array(100_000).fill(0.5));
  },
  "holds buffers"() {
    held.push(Buffer.alloc(160 * 2 ** 20, 1));
  },
  "holds buffers and never answers"() {
    held.push(Buffer.alloc(160 * 2 ** 20, 1));
    return new Promise(() => {});
  },
  "throws an unnamed error": () => JSON.parse("{"),
  "gives another's code"() {
    throw new Failure("INTERNAL", "Oh.");
  },
  "writes beside its folder": (dir) =>
    confined(dir, (disk, folder) => disk.makeFolder(join(folder, "../beside")).catch(() => undefined)),
};

export const fuzzers: Fuzzer<number>[] = Object.entries(FAULTS).map(([name, fault]) => ({
  name,
  codes: ["INPUT_INVALID"],
  inputs: fc.nat(9),
  runs: 1000,
  check(input, dir) {
    if (input === 7) return fault(dir);
    throw new Failure("INPUT_INVALID", "No.");
  },
}));
