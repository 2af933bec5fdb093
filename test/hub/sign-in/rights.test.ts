import fc from "fast-check";
import { expect, test } from "vitest";
import { covers, rightsFrom } from "../../../src/hub/auth/rights.ts";
import { identityOf } from "../../../src/hub/sign-in/claims.ts";
import { ROLES } from "../../../src/protocol/operator.ts";
import { rightsInWords } from "../../../src/protocol/rights.ts";

const rule = (rights) => ({ kind: "group", name: "g", envs: [], stacks: [], privileged: false, ...rights });
const rightsOf = (rules) => rightsFrom(rules.map(rule), { groups: ["g"], email: null });

test("whatever the rules, a person may do exactly what one of them allows", () => {
  const rules = fc.array(
    fc.record({
      role: fc.constantFrom(...ROLES),
      privileged: fc.boolean(),
      envs: fc.subarray(["a", "b"]),
      stacks: fc.subarray(["x", "y"]),
    }),
    { maxLength: 5 },
  );
  // With the empty lists, which stand for what reaches a whole environment or the whole hub.
  const deeds = ROLES.flatMap((role) =>
    [true, false].flatMap((privileged) =>
      [[], ["a"], ["b"], ["c"]].flatMap((envs) =>
        [[], ["x"], ["y"], ["z"]].map((stacks) => ({ role, privileged, envs, stacks })),
      ),
    ),
  );
  const allowedBy = (list) => deeds.map((deed) => Number(list.some((one) => covers(one, deed)))).join("");
  fc.assert(
    fc.property(rules, (given) => expect(allowedBy(rightsOf(given))).toBe(allowedBy(given)) && undefined),
    { numRuns: 500, seed: 1 },
  );
});

test("rules are joined where one command needs several, and nothing is said twice", () => {
  const rules = [
    { role: "viewer" },
    { role: "viewer", envs: ["prod"] },
    { role: "deployer", envs: ["staging"] },
    { role: "deployer", envs: ["prod"], stacks: ["shop"] },
  ];
  expect(rightsOf(rules).map(rightsInWords)).toEqual([
    "deployer in staging",
    "deployer in prod, staging for shop",
    "viewer",
  ]);
});

test.each([
  ["a string", { groups: "ops" }, "groups", ["ops"]],
  ["a name with dots", { "https://example.com/groups": ["ops"] }, "https://example.com/groups", ["ops"]],
  ["the keys of an object", { roles: { ops: { org: "acme" } } }, "roles", ["ops"]],
  ["a list with other things in it", { groups: ["ops", 1, null, ["admins"]] }, "groups", ["ops"]],
  ["a name that every object has", {}, "constructor", "absent"],
  ["a pointer to elsewhere", { _claim_names: { groups: "src1" } }, "groups", "withheld"],
])("groups are read from %s", (_, claims, claim, groups) => {
  expect(identityOf([{ sub: "1", ...claims }], claim).groups).toEqual(groups);
});

test("an address counts only with its own word that it is verified, and in no other letters", () => {
  const emailOf = (...sources) => identityOf(sources, "groups").email;
  expect(emailOf({ email: "Ada@Example.com", email_verified: "true" })).toBe("ada@example.com");
  expect(emailOf({ email: "boss@example.com" }, { email_verified: true })).toBeNull();
  expect(emailOf({ email: "\u212aim@example.com", email_verified: true })).not.toBe("kim@example.com");
});
