import { expect, test } from "vitest";
import { hubFailure } from "../../src/platform/hub/replies.ts";
import { readCheckinReply } from "../../src/protocol/checkin-reply.ts";

const apply = { action: "apply", desired_sha: "a".repeat(64), bundle_url: "/bundle" };
const good = { name: "good", ...apply };

test.each([
  ["an unknown action", [{ name: "bad", action: "explode" }]],
  ["apply with no sha", [{ name: "bad", ...apply, desired_sha: null }]],
  ["a sha that is a path", [{ name: "bad", ...apply, desired_sha: "../../x" }]],
  ["apply with no URL", [{ name: "bad", ...apply, bundle_url: "" }]],
  ["a URL that is not HTTP", [{ name: "bad", ...apply, bundle_url: "file:///bundle" }]],
  ["a name that is a path", [{ name: "../bad", action: "down" }]],
  ["a purge that is not a flag", [{ name: "bad", action: "down", purge_volumes: "false" }]],
  ["two orders for one stack", ["down", "none"].map((action) => ({ name: "bad", action }))],
])("%s is BAD_CHECKIN, and the other stacks go on", (_, bad) => {
  const { directives, faults } = readCheckinReply({ stacks: [...bad, good] }, undefined);
  expect(directives).toEqual([good]);
  expect(faults.map(({ code }) => code)).toEqual(bad.map(() => "BAD_CHECKIN"));
});

test("fields at top level are one stack, named by compose_project", () => {
  const read = readCheckinReply({ ...apply, vault: { mount: "kv" } }, "shop");
  expect(read).toMatchObject({ directives: [{ name: "shop", ...apply }], kvMount: "kv" });
  expect(() => readCheckinReply(apply, undefined)).toThrow(/one stack per node/);
  expect(readCheckinReply({ action: "none" }, undefined).directives).toEqual([]);
});

test.each(["stacks", "prefetch", "lockstep"])("over 10,000 entries in `%s` are one failure, not one each", (key) => {
  expect(() => readCheckinReply({ stacks: [], [key]: Array(10_001).fill(0) }, undefined)).toThrow(`\`${key}\``);
});

test("an error reply that is nested without end is named too", () => {
  const text = `{"detail":${"[".repeat(100_000)}${"]".repeat(100_000)}}`;
  expect(hubFailure({ status: 500, headers: {}, text, json: JSON.parse(text) }, "it", 0).code).toBe("HUB_UNAVAILABLE");
});
