import { expect, test } from "vitest";
import { verdictOn } from "../../../src/node/upgrade/verdict.ts";

const stacks = { shop: { healthy: true }, ill: { healthy: false, fault: "STATE_DAMAGED" } };
const trial = { mode: "daemon", from: { version: "1.0.0" }, deadline_ms: 60_000, steady_ms: 10_000, stacks };
const proof = { pid: 7, beat: 1, checked_in: true, stacks };
const well = {
  unit: { pid: 7, phase: "ready" },
  firstPid: 7,
  proof,
  provenMs: 10_000,
  unreadable: [],
  hubWasAway: false,
};
const ticked = { pid: 7, phase: "ended", exitCode: 0 };

/** The verdicts before the deadline and at it. */
const verdicts = (mode: string, seen: object) =>
  [10_000, 70_000].map((nowMs) => {
    const verdict = verdictOn({ ...trial, mode }, { ...well, ...seen, nowMs });
    return verdict && (verdict.reason || verdict.kind).replace(" within 60 s", "");
  });

test.each([
  ["passes although a stack is as ill as before", "daemon", {}, "passed"],
  ["passes although a stack's deploy has failed", "timer", { unit: { ...ticked, exitCode: 1 } }, "passed"],
  ["fails once it is restarted", "daemon", { firstPid: 6 }, "it was restarted"],
  ["fails once it is killed", "timer", { unit: { ...ticked, exitCode: undefined } }, "a signal ended it"],
  ["fails once it refuses its config", "timer", { unit: { ...ticked, exitCode: 78 } }, "it ended with exit code 78"],
])("a version %s", (_, mode, seen, verdict) => {
  expect(verdicts(mode, seen)).toEqual([verdict, verdict]);
});

const offline = { ...proof, checked_in: false };

test.each([
  ["never says that it is ready", "daemon", { unit: { pid: 7, phase: "starting" } }, "it did not get ready"],
  ["is never started", "daemon", { unit: undefined }, "it did not get ready"],
  ["freezes after its first check-in", "daemon", { provenMs: 900 }, "it fell silent, and did not go on"],
  ["has only another process's proof", "daemon", { proof: { ...proof, pid: 8 } }, "it made no pass over the stacks"],
  [
    "sees no stack while the engine is away",
    "daemon",
    { proof: { ...proof, stacks: {} }, engineWasAway: true },
    "the Docker engine was away for both versions",
  ],
  ["sees no stack", "daemon", { proof: { ...proof, stacks: {} } }, "it did not find shop healthy"],
  [
    "has a fault of its own on a stack",
    "daemon",
    { proof: { ...proof, stacks: { ...stacks, ill: { healthy: false, fault: "INTERNAL" } } } },
    "it did not get past INTERNAL on ill",
  ],
  ["only ever finds the lock taken", "timer", { unit: ticked, proof: undefined }, "it made no pass over the stacks"],
  ["hangs while the hub is away", "daemon", { proof: undefined, hubWasAway: true }, "it made no pass over the stacks"],
  [
    "is in another tick while the hub is away",
    "timer",
    { unit: { pid: 8, phase: "starting" }, proof: offline, hubWasAway: true },
    "the hub was away for both versions",
  ],
])("a version that %s has until the deadline", (_, mode, seen, verdict) => {
  expect(verdicts(mode, seen)).toEqual([undefined, verdict]);
});
