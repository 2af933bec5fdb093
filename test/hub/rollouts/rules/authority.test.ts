import { describe, expect, test } from "vitest";
import { phaseOf } from "../../../../src/protocol/rollouts/operation.ts";
import { authority, runtime } from "./model.ts";

const fenced = (reason) => ({ kind: "fenced", reason: expect.stringMatching(reason) });

function cleared() {
  const hub = authority();
  hub.certifyAll();
  expect(hub.lead().kind).toBe("recorded");
  return hub;
}

describe("certifying", () => {
  test("the first receipt makes the operation activating, and its retry appends nothing", () => {
    const hub = authority();
    expect(phaseOf(hub.operation())).toBe("committed");
    const answer = hub.certify(hub.receipt("a"));
    expect(phaseOf(hub.operation())).toBe("activating");
    expect(hub.certify(hub.receipt("a"))).toEqual(answer);
    expect(hub.log).toHaveLength(3);
  });

  test.each([
    [{ runtime_id: runtime(9) }, /another runtime/],
    [{ boot_id: "boot-1" }, /another boot/],
    [{ protocol_version: 4 }, /protocol 4/],
    [{ plan_revision: 3 }, /plan revision 4, not 3/],
    [{ sha: "b".repeat(64) }, /another sha/],
    [{ operation: "other" }, /another operation/],
    [{ round: 2 }, /no round 2/],
    [{ node: "stranger" }, /not in the roster/],
  ])("fences a receipt with %j", (changes, reason) => {
    const hub = authority();
    hub.certify(hub.receipt("a"));
    expect(hub.certify(hub.receipt("a", changes))).toEqual(fenced(reason));
    expect(hub.log).toHaveLength(3);
  });

  test("a new leader fences the old round and opens one with no receipts", () => {
    const hub = authority();
    hub.certify(hub.receipt("a"));
    const late = hub.receipt("b");
    hub.present.term = 2;
    expect(hub.certify(late)).toEqual(fenced(/leader term 1/));
    expect(hub.lead(1)).toEqual(fenced(/stale/));
    hub.lead();
    expect(hub.round()).toMatchObject({ number: 2, term: 2, cause: "leader", receipts: new Map() });
    expect(hub.certify(late)).toEqual(fenced(/replaced/));
  });
});

describe("clearance", () => {
  test("needs the witness too", () => {
    const hub = authority();
    for (const node of ["a", "b", "a"]) hub.certify(hub.receipt(node));
    expect(hub.lead()).toEqual(fenced(/no receipt from w/));
    expect(hub.confirm(hub.receipt("a"))).toEqual(fenced(/no clearance/));
  });

  test("is withheld for a member that fell silent after it certified", () => {
    const hub = authority();
    for (const node of ["a", "b", "w", "b"]) hub.certify(hub.receipt(node));
    expect(hub.lead()).toEqual(fenced(/sign of life from a$/));
  });

  test("waits for competing work, which cannot withdraw it afterwards", () => {
    const hub = authority();
    hub.certifyAll();
    hub.readiness.competing = ["a holds a reservation"];
    expect(hub.lead()).toEqual(fenced(/reservation/));
    hub.readiness.competing = [];
    const clearance = hub.lead();
    hub.readiness.competing = ["a holds a reservation"];
    expect(hub.confirm(hub.receipt("a"))).toEqual(clearance);
  });

  test("is given once, and outlives its leader", () => {
    const hub = cleared();
    const clearance = { kind: "recorded", anchor: hub.head() };
    hub.present.term = 2;
    expect(hub.lead()).toEqual(clearance);
    expect(hub.confirm(hub.receipt("b"))).toEqual(clearance);
    expect(phaseOf(hub.operation())).toBe("active");
  });

  test.each([
    ["the placement changed", (hub) => Object.assign(hub.present, { placement: "moved" }), /placement/],
    ["another member rebooted", (hub) => hub.present.boots.set("b", "boot-1"), /b has rebooted/],
    ["another member was revoked", (hub) => hub.present.boots.delete("b"), /lost b/],
    ["another member lost its release", (hub) => hub.lose(hub.receipt("b")), /b has lost/],
  ])("is not confirmed once %s", (_, change, reason) => {
    const hub = cleared();
    change(hub);
    expect(hub.confirm(hub.receipt("a"))).toEqual(fenced(reason));
  });
});

test("a replacement runtime starts only under its own recovery round, and the first roster stays", () => {
  const hub = cleared();
  const old = hub.receipt("a");
  hub.present.boots.set("a", "boot-1");
  expect(hub.confirm(hub.receipt("a", { runtime_id: runtime(9) }))).toEqual(fenced(/not in the cleared round/));
  hub.lead();
  hub.lead();
  expect(hub.round()).toMatchObject({ number: 2, cause: "recovery" });
  expect(hub.confirm(old)).toEqual(fenced(/not the present round/));
  expect(hub.confirm(hub.receipt("a"))).toEqual(fenced(/no clearance/));
  hub.certifyAll();
  hub.lead();
  expect(hub.confirm(hub.receipt("a")).kind).toBe("recorded");
  expect(hub.operation().rounds[0]).toMatchObject({
    clearance: { sequence: 6 },
    roster: hub.operation().topology.roster,
  });
});
