import { afterAll, expect, test } from "vitest";
import { cappedProcess } from "./capped.ts";

// The low cap on time has a process of its own, so that it never ends an input that is meant to meet another cap.
const brief = await cappedProcess("./faulty.ts", { cpuS: 0.3, heapMib: 32, residentMib: 160 });
const small = await cappedProcess("./faulty.ts", { cpuS: 60, heapMib: 32, residentMib: 160 });
afterAll(() => Promise.all([brief.stop(), small.stop()]));

const faultOf = (capped, order) => capped.run(order).then(String, ({ message }) => message);
const replayIn = (message) => JSON.parse(/TUGD_FUZZ_REPLAY='(.*)'/.exec(message)[1]);

test("an input that spins is ended and printed", async () => {
  const message = await faultOf(brief, { name: "spins", runs: 1000 });
  expect(message).toContain("0.3 s of CPU time");
  expect(replayIn(message)).toEqual({ name: "spins", input: 7 });
});

test.each([
  ["fills the heap", "32 MiB of heap"],
  ["holds buffers", "160 MiB of resident memory"],
  ["holds buffers and never answers", "160 MiB of resident memory"],
  ["throws an unnamed error", "SyntaxError"],
  ["gives another's code", "INTERNAL"],
  ["writes beside its folder", "beside"],
])("an input that %s is caught and printed", async (name, reason) => {
  const message = await faultOf(small, { name, runs: 1000 });
  expect(message.split("To replay it")[0]).toContain(reason);
  expect(replayIn(message)).toEqual({ name, input: 7 });
});

test("what is printed replays the fault, and a named error passes", async () => {
  const name = "throws an unnamed error";
  const printed = replayIn(await faultOf(small, { name, runs: 1000 }));
  expect(await faultOf(small, printed)).toContain("SyntaxError");
  expect(await small.run({ name, input: 6 })).toBe(1);
});
