import fc from "fast-check";
import { expect, test } from "vitest";
import { hubFailure } from "../../src/clients/hub.ts";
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

test("any reply gives orders that are safe to act on, or BAD_CHECKIN", () => {
  const field = fc.constantFrom(...Object.keys(good), "generation", "vars", "purge_volumes", "__proto__");
  const directive = fc.dictionary(field, fc.jsonValue(), { maxKeys: 2 }).map((changes) => ({ ...good, ...changes }));
  const replies = fc.oneof(fc.jsonValue(), directive, fc.record({ stacks: fc.array(directive, { maxLength: 2 }) }));
  const property = fc.property(replies, (reply) => {
    let read: ReturnType<typeof readCheckinReply>;
    try {
      read = readCheckinReply(reply, "sole");
    } catch (error) {
      return void expect(error).toMatchObject({ code: "BAD_CHECKIN" });
    }
    for (const { name, action, desired_sha } of read.directives) {
      expect(name).toMatch(/^[a-z0-9][a-z0-9_-]*$/);
      if (action === "apply") expect(desired_sha).toMatch(/^[0-9a-f]{64}$/);
    }
  });
  fc.assert(property, { numRuns: 3000 });
});

test("any error reply gives a short, named failure", () => {
  const bodies = fc.oneof(fc.jsonValue(), fc.record({ detail: fc.jsonValue() }));
  fc.assert(
    fc.property(fc.integer({ min: 300, max: 599 }), bodies, fc.string(), (status, json, wait) => {
      const failure = hubFailure(
        { status, headers: { "retry-after": wait }, text: JSON.stringify(json), json },
        "it",
        0,
      );
      expect(failure.temporary).toBe(status >= 500 || status === 429 || status === 408);
      expect(failure.message.length).toBeLessThan(400);
      expect(failure.retryAfterMs ?? 0).toBeLessThanOrEqual(3_600_000);
    }),
    { numRuns: 1000 },
  );
});

test("an error reply that is nested without end is named too", () => {
  const text = `{"detail":${"[".repeat(100_000)}${"]".repeat(100_000)}}`;
  expect(hubFailure({ status: 500, headers: {}, text, json: JSON.parse(text) }, "it", 0).code).toBe("HUB_UNAVAILABLE");
});
