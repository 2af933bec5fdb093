import fc from "fast-check";
import { expect, test } from "vitest";
import { dealWaves, nextWaveStep, parseWaves } from "../../../../src/hub/rollouts/rules/waves.ts";

const fleet = (size) => Array.from({ length: size }, (_, at) => `n${at}`);

test.each([
  ["1,25%,100%", 20, [1, 4, 15]],
  ["1,25%,100%", 3, [1, 2]],
  [" 1 , 50 % ", 10, [1, 4, 5]],
  ["0.5%,100%", 10, [1, 9]],
  ["5", 2, [2]],
])("deals %s of %i nodes as %j", (text, size, expected) => {
  expect(dealWaves(parseWaves(text), fleet(size)).map((wave) => wave.length)).toEqual(expected);
});

test.each(["", "0", "1,,2", "150%", "0%", "-1", "1.5", "one", "5,2", "50%,50%"])("refuses the waves %j", (text) => {
  expect(() => parseWaves(text)).toThrow(expect.objectContaining({ code: "USAGE" }));
});

test("every node is in exactly one wave", () => {
  const size = fc.oneof(fc.record({ nodes: fc.integer({ min: 1, max: 50 }) }), fc.record({ percent: fc.nat(100) }));
  fc.assert(
    fc.property(fc.array(size), fc.nat(40), (sizes, count) => {
      expect(dealWaves(sizes, fleet(count)).flat()).toEqual(fleet(count));
    }),
  );
});

const step = (healths, changes = {}) =>
  nextWaveStep({
    updated: healths.map((health, at) => ({ node: `n${at}`, health, seenAtMs: 100, healedAtMs: 0 })),
    wavesLeft: 1,
    bakingSinceMs: null,
    bakeMs: 0,
    maxFailures: 0,
    held: false,
    nowMs: 100,
    ...changes,
  });

test("a wave bakes for its whole time, and then needs fresh word from each node", () => {
  expect(step(["healthy"], { bakeMs: 50 })).toEqual({ kind: "bake", sinceMs: 100, unproven: [] });
  expect(step(["healthy"], { bakeMs: 50, bakingSinceMs: 60, nowMs: 200 })).toMatchObject({ unproven: ["n0"] });
  expect(step(["healthy"], { bakeMs: 50, bakingSinceMs: 50 })).toEqual({ kind: "next" });
  expect(step(["healthy"], { wavesLeft: 0 })).toEqual({ kind: "complete" });
});

test("tolerates as many failures as it was told to, but never a canary that failed", () => {
  expect(step(["healthy", "failed"], { maxFailures: 1 }).kind).toBe("next");
  expect(step(["healthy", "failed", "failed"], { maxFailures: 1 })).toEqual({ kind: "halt", failed: ["n1", "n2"] });
  expect(step(["failed"], { maxFailures: 5 }).kind).toBe("halt");
});

test("a paused rollout stays where it is, and still halts on a failure", () => {
  expect(step(["healthy"], { held: true }).kind).toBe("bake");
  expect(step(["healthy", "failed"], { held: true }).kind).toBe("halt");
});

test("never moves on past a waiting node, or with no healthy one", () => {
  const healths = fc.array(fc.constantFrom("waiting", "healthy", "failed"), { minLength: 1, maxLength: 4 });
  fc.assert(
    fc.property(healths, fc.nat(4), (list, maxFailures) => {
      if (step(list, { maxFailures }).kind !== "next") return;
      expect(list).not.toContain("waiting");
      expect(list).toContain("healthy");
    }),
  );
});
