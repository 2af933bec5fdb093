import { expect, test } from "vitest";
import { rolloutRequest } from "../../src/cli/rollout/flags.ts";

test("turns the flags into a request", () => {
  expect(rolloutRequest({})).toEqual({});
  expect(rolloutRequest({ waves: "1,100%", bake: "5m", maxFailures: "2" })).toEqual({
    waves: { sizes: "1,100%", bake_s: 300, max_failures: 2 },
  });
  expect(rolloutRequest({ lockstep: true, witness: ["w"], deadline: "90s" })).toEqual({
    lockstep: { witnesses: ["w"], deadline_s: 90 },
  });
});

test.each([
  [{ waves: "1", lockstep: true }, /waves or in lockstep/],
  [{ bake: "5m" }, /--bake has no meaning without --waves/],
  [{ waves: "1", witness: ["w"] }, /--witness has no meaning without --lockstep/],
  [{ waves: "1", maxFailures: "-1" }, /not a count/],
  [{ waves: "1", bake: "soon" }, /not a duration/],
  [{ waves: "half" }, /not the size of a wave/],
  [{ lockstep: true, allowOffline: true }, /offline node/],
])("refuses %j before anything is sent", (flags, message) => {
  expect(() => rolloutRequest(flags)).toThrow(message);
});
