import { expect, test } from "vitest";
import { plan } from "../../../src/node/stack/plan.ts";
import { keyOf, noSpec, revisionOf } from "../../../src/node/stack/spec.ts";
import { emptyJournal } from "../../../src/node/stack/state/journal.ts";
import { defaultConfig } from "../../../src/platform/config.ts";

const NOW = 1_000_000;
const spec = (sha, generation) => ({
  ...noSpec("shop", true),
  origin: "hub",
  generation,
  revision: sha === "absent" ? sha : { sha, bundle_url: "/bundle", vars: {}, allow_rollback: false },
});
const [same, newer, absent] = [spec("a", 1), spec("b", 2), spec("absent", 2)];
const current = { release: "r1", sha: "a", generation: 1, origin: "hub" };
const failed = (code, wait_ms = 0) => ({
  attempt: { order: keyOf(revisionOf(newer)), sha: "b", generation: 2, at: NOW, wait_ms, failure: { code } },
});
const intent = { intent: { kind: "deploy", step: "switch", sha: "b" } };
const ill = { health: { health: "unhealthy", settled: false } };
const rotating = { release: { manifest: { entries: [{ var: "KEY" }] } } };

test.each([
  ["a spec that runs and is healthy", same, {}, {}, []],
  ["a stack that nobody mentions", noSpec("shop", true), {}, {}, []],
  ["a newer spec", newer, {}, {}, ["deploy"]],
  ["a newer spec while the hub is away", { ...newer, fresh: false }, {}, ill, ["repair"]],
  ["a `down` while the hub is away", { ...absent, fresh: false }, {}, {}, []],
  ["a `down` of what is ill and half deployed", absent, intent, ill, ["down"]],
  ["a `down` that was carried out before", absent, { hub_down: 2 }, {}, []],
  ["a deploy that was cut short", newer, intent, { leftovers: true }, ["finish", "deploy", "clean-up"]],
  ["a spec that failed for good", newer, failed("UNHEALTHY"), ill, ["repair"]],
  ["a spec that failed, and secrets to look for", newer, failed("UNHEALTHY"), rotating, ["rotate"]],
  ["a spec whose retry is not due", newer, failed("PULL_FAILED", 5000), {}, []],
  ["a spec whose retry is due", newer, failed("PULL_FAILED"), {}, ["deploy"]],
  ["a release held for a rollout that has ended", same, { held: { sha: "b" } }, {}, ["forget"]],
  ["a held release while the hub is away", { ...same, fresh: false }, { held: { sha: "b" } }, {}, []],
  ["a waiting spec that the hub has taken back", same, failed("PULL_FAILED"), {}, ["forget"]],
  ["a failed spec that the hub has taken back", same, failed("UNHEALTHY"), {}, []],
  ["a paused stack", newer, intent, { ...ill, paused: true, dataChanged: true }, ["note-data"]],
  ["a stack that was handed back", absent, { released: true }, ill, []],
  ["an engine that does not answer", same, {}, { health: { health: "unknown" } }, []],
])("the plan for %s", (_, wanted, journal, observed, kinds) => {
  const steps = plan(
    wanted,
    { ...emptyJournal(), current, healthy: [current], ...journal },
    {
      config: defaultConfig(),
      paused: false,
      leftovers: false,
      dataChanged: false,
      containers: [{}],
      release: { manifest: { entries: [] } },
      health: { health: "healthy", isUp: true, settled: true },
      ...observed,
    },
    NOW,
  );
  expect(steps.map(({ kind }) => kind)).toEqual(kinds);
});
