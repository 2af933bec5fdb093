import { expect, test } from "vitest";
import { endingsSince, isSameRun } from "../../../../src/node/stack/health/exits.ts";
import { toContainer } from "../../../../src/platform/engine/replies.ts";

const s = (seconds: number) => seconds * 1000;
const seen = { started_at: s(1000), restarts: 5 };

test.each([
  ["Up 20 seconds", 20.9, true],
  ["Up 4 seconds", 20, false],
  ["Up About a minute", 100, false],
  ["Up 5 minutes", 359, true],
  ["Up 4 minutes", 359, false],
  ["Up 59 minutes", 90_000, false],
  ["Up 3 weeks (healthy)", 2_000_000, true],
  ["Up 5 minutes", 10, false],
])("%j, %d s after the start that was seen, proves that it has not restarted: %s", (Status, upS, isSame) => {
  const listed = toContainer({ Id: "a", Names: ["/a"], State: "running", Status });
  expect(isSameRun(listed, seen, { now: seen.started_at + s(upS), gapMs: s(60) })).toBe(isSame);
});

const event = (action: string, atS: number, more = {}) => ({ containerId: "a", action, atMs: s(atS), ...more });
const running = { id: "a", state: "running", exitCode: null, startedAtMs: s(1051), finishedAtMs: s(1050) };
const exited = { id: "a", state: "exited", startedAtMs: s(1000), finishedAtMs: s(1050), restartCount: 5 };

function codesOf(container: object, events: object[], { last = seen, whole = false, engineS = 1 } = {}) {
  const history = { events, whole, startedAtMs: s(engineS) };
  const look = { history, stops: [], now: s(1060), gapMs: s(60) };
  return endingsSince(last, { restartPolicy: "no", ...container }, look).map(({ code }) => code);
}

test("restarts that the events no longer show are counted, with no exit code", () => {
  const events = [event("die", 1050, { exitCode: 2 }), event("start", 1051)];
  expect(codesOf({ ...running, restartCount: 8 }, events)).toEqual([null, null, 2]);
});

test("a count that was cleared starts from nothing", () => {
  expect(codesOf({ ...running, restartCount: 2 }, [])).toEqual([null, null]);
});

test("an exit that was seen while the engine waited to restart it is not counted again", () => {
  const events = [event("start", 1000), event("die", 1050.01, { exitCode: 2 }), event("start", 1051)];
  expect(codesOf({ ...running, restartCount: 5 }, events, { last: { ...seen, ended_at: s(1050) } })).toEqual([]);
});

test("an exit that comes between the inspection and the events is left to the next look", () => {
  const events = [event("start", 1000), event("die", 1059, { exitCode: 2 })];
  expect(codesOf({ ...running, startedAtMs: s(1000), restartCount: 5 }, events)).toEqual([]);
});

test("a stop with a signal of the image's own is no crash", () => {
  const events = [event("kill", 1049, { signal: 28 }), event("die", 1050, { exitCode: 1 }), event("stop", 1050)];
  expect(codesOf({ ...running, restartCount: 0 }, [...events, event("start", 1051)])).toEqual([]);
});

test("running out of memory is a crash, and is named", () => {
  const events = [event("oom", 1050), event("die", 1050, { exitCode: 137 }), event("start", 1051)];
  const look = { history: { events, whole: true, startedAtMs: 0 }, stops: [], now: s(1060), gapMs: s(60) };
  expect(endingsSince(seen, { ...running, restartCount: 6 }, look)).toEqual([{ at: s(1050), code: 137, oom: true }]);
});

test("with its events gone, a container that is down has crashed, unless SIGTERM or the engine's end explains it", () => {
  expect(codesOf({ ...exited, exitCode: 1 }, [])).toEqual([1]);
  expect(codesOf({ ...exited, exitCode: 143 }, [])).toEqual([]);
  expect(codesOf({ ...exited, exitCode: 255 }, [], { engineS: 1055 })).toEqual([]);
  expect(codesOf({ ...exited, exitCode: 255 }, [], { engineS: 1045, whole: true })).toEqual([]);
});
