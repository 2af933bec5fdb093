import { expect, test } from "vitest";
import { causeOf, isServer } from "../../../../src/node/stack/health/endings.ts";

const exited = { id: "c", startedAtMs: 2000, finishedAtMs: 3000, exitCode: 0, restartPolicy: "no", complaint: "" };
const always = { ...exited, restartPolicy: "always" };
const history = (actions: string[], more = {}) => ({
  startedAtMs: 1000,
  whole: false,
  events: actions.map((text) => ({ containerId: "c", action: text.split(" ")[0], signal: Number(text.split(" ")[1]) })),
  ...more,
});
const noted = [{ run: "c 2000", engine: 1000, ours: false }];

test.each([
  ["docker stop", exited, history(["start", "kill 15", "die", "stop"]), [], true],
  ["a stop whose last event is still to come", exited, history(["kill 15", "die"]), [], true],
  ["a stop that an earlier look noted", exited, history([]), noted, true],
  ["a forgotten stop of what the engine would restart", always, history([]), [], true],
  ["docker kill", always, history(["kill 9", "die"]), [], false],
  ["a forgotten docker kill", { ...always, exitCode: 137 }, history([]), [], false],
  ["a reload, and then its own end", exited, history(["kill 1", "die"]), [], false],
  ["a stop of an earlier run", exited, history(["kill 15", "die", "stop", "start", "die"]), [], false],
  ["a stop from before the engine's restart", exited, history([], { startedAtMs: 4000 }), noted, false],
  ["the same under live-restore", exited, history([], { whole: true }), noted, false],
  ["an end from before the engine's restart", always, history([], { startedAtMs: 4000 }), [], false],
  ["a restart that the engine could not make", { ...always, complaint: "in use" }, history([]), [], false],
  ["tugd's own stop", exited, history(["kill 15", "die", "stop"]), [{ ...noted[0], ours: true }], false],
])("whether %s keeps a container stopped", (_, container, past, stops, stands) => {
  expect(causeOf(container, past, stops).stands ?? false).toBe(stands);
});

test.each([
  ["an image's port, after an end of unknown cause", { command: ["x"] }, { exposes: true }, false, true],
  ["an image's port, when another command was seen to end", { command: ["x"] }, { exposes: true }, true, false],
  ["an image's port and its own command", {}, { exposes: true }, true, true],
  ["an image's check that it has passed", { command: ["x"] }, { check: {} }, true, true],
  ["`restart: on-failure`", { restart: "on-failure" }, {}, false, false],
  ["a check that is switched off", { healthcheck: { test: ["NONE"] } }, {}, false, false],
])("whether %s makes a server", (_, app, container, endedByItself, expected) => {
  const model = { services: { app } };
  expect(isServer(model, { service: "app", ...container }, { wasUp: true, endedByItself })).toBe(expected);
});
