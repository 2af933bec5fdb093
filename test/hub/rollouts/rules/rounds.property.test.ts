import fc from "fast-check";
import { expect, test } from "vitest";
import { authority, runtime } from "./model.ts";

const names = ["a", "b", "w"];
const node = fc.constantFrom(...names);
const event = fc.oneof(
  { weight: 12, arbitrary: fc.record({ kind: fc.constant("turn"), node }) },
  { weight: 16, arbitrary: fc.record({ kind: fc.constant("deliver"), pick: fc.nat(3) }) },
  { weight: 3, arbitrary: fc.record({ kind: fc.constantFrom("duplicate", "drop"), pick: fc.nat() }) },
  { weight: 6, arbitrary: fc.record({ kind: fc.constantFrom("lead", "lead", "staleLead") }) },
  { weight: 1, arbitrary: fc.record({ kind: fc.constantFrom("reboot", "lose", "elect", "calm", "calm"), node }) },
);

/** Members and a hub, with a network between them that may hold, repeat or drop any message. */
function world() {
  const hub = authority(names);
  const members = Object.fromEntries(names.map((name) => [name, { boot: "boot-0", runtime: undefined }]));
  const network = [];
  const everSent = [];
  const answers = new Map();
  const switched = new Set();
  let serial = 0;

  const send = (message) => [network, everSent].map((list) => list.push(message));
  const deliver = ({ kind, receipt }) => {
    const before = hub.log.length;
    const answer = hub[kind](receipt);
    const key = JSON.stringify(receipt);
    if (kind === "certify" && answers.has(key)) expect([answer, hub.log.length]).toEqual([answers.get(key), before]);
    if (kind === "certify" && answer.kind === "recorded") answers.set(key, answer);
    if (kind !== "confirm" || answer.kind !== "recorded") return;
    // Judged on the raw log, not on the state that the authority made of it.
    const entries = hub.log.map(({ entry }) => JSON.parse(entry));
    const lastRound = entries.slice(entries.findLastIndex((entry) => entry.kind === "round"));
    const receipts = lastRound.flatMap((entry) => entry.receipt ?? []);
    expect(lastRound.map((entry) => entry.kind)).toEqual(["round", "receipt", "receipt", "receipt", "clearance"]);
    expect(new Set(lastRound.map((entry) => entry.term)).size).toBe(1);
    expect(receipts).toContainEqual(receipt);
    expect(new Map(receipts.map((each) => [each.node, each.boot_id]))).toEqual(hub.present.boots);
    if (members[receipt.node].runtime === receipt.runtime_id) switched.add(receipt.runtime_id);
  };
  const act = {
    turn({ node }) {
      const member = members[node];
      hub.present.boots.set(node, member.boot);
      member.runtime ??= runtime(++serial);
      const counted = hub.round().receipts.get(node)?.receipt;
      const receipt = hub.receipt(node, { runtime_id: member.runtime });
      if (counted && counted.runtime_id !== member.runtime) send({ kind: "lose", receipt: counted });
      send({ kind: "certify", receipt });
      // Asking too early must do no harm.
      send({ kind: "confirm", receipt });
    },
    deliver: ({ pick }) => network.splice(pick % (network.length || 1), 1).forEach(deliver),
    duplicate: ({ pick }) => everSent.length > 0 && deliver(everSent[pick % everSent.length]),
    drop: ({ pick }) => network.splice(pick % (network.length || 1), 1),
    lead: () => hub.lead(),
    staleLead: () => expect(hub.lead(hub.present.term - 1).kind).toBe("fenced"),
    elect: () => hub.present.term++,
    reboot: ({ node }) => Object.assign(members[node], { boot: `boot-${++serial}`, runtime: undefined }),
    lose: ({ node }) => Object.assign(members[node], { runtime: undefined }),
    calm() {
      for (const name of names) act.turn({ node: name });
      network.splice(0).forEach(deliver);
      hub.lead();
    },
  };
  return { hub, act, allSwitched: () => names.every((name) => switched.has(members[name].runtime)) };
}

test("under duplicated, reordered and lost messages nobody switches uncleared, and all switch once it is calm", () => {
  let recoveriesAfterClearance = 0;
  fc.assert(
    fc.property(fc.array(event, { minLength: 40, maxLength: 160, size: "max" }), (events) => {
      const { hub, act, allSwitched } = world();
      for (const next of events) act[next.kind](next);
      for (let pass = 0; pass < 12 && !allSwitched(); pass++) act.calm();
      expect(allSwitched()).toBe(true);
      if (hub.operation().rounds.filter((round) => round.clearance).length > 1) recoveriesAfterClearance++;
    }),
    { numRuns: 150 },
  );
  expect(recoveriesAfterClearance).toBeGreaterThan(0);
});
