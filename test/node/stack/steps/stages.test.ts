import { expect, test } from "vitest";
import { planStages } from "../../../../src/node/stack/steps/stages.ts";

const healthy = { condition: "service_healthy" };
const model = {
  services: {
    db: {},
    cache: {},
    api: { depends_on: { db: healthy, cache: healthy } },
    web: { depends_on: { api: healthy } },
    cron: { depends_on: { db: { condition: "service_started" } } },
  },
};
const check = (startPeriodS: number, intervalS = 10) => ({
  startPeriodMs: startPeriodS * 1000,
  intervalMs: intervalS * 1000,
  timeoutMs: 20_000,
  retries: 3,
});

function plan(checks: object, manifest = {}, services = Object.keys(model.services)) {
  const release = { manifest: { healthy_timeout_s: 120, settle_s: 5, ...manifest }, services: {} };
  const containers = Object.entries(checks).map(([service, check]) => ({ service, check }));
  return planStages(release, model, services, containers);
}

test("Compose gets the time of the longest chain of health checks", () => {
  const [stage, ...more] = plan({ db: check(600), cache: check(0), api: check(300) });
  expect([stage.waitMs, more]).toEqual([(700 + 400) * 1000, []]);
});

test("a typed healthy_timeout_s is not stretched by a chain", () => {
  expect(plan({ db: check(600), api: check(300) }, { healthy_timeout_typed: true })[0].waitMs).toBe(0);
});

test("only what waits for a check with a long interval is put off, until all that it waits for is healthy", () => {
  expect(plan({ db: check(0, 300), cache: check(0), api: check(0) })).toMatchObject([
    { after: [], services: ["db", "cache", "cron"] },
    { after: ["db", "cache"], services: ["api", "web"] },
  ]);
});

test("a repair does not wait for what it does not start", () => {
  expect(plan({ db: check(0, 300) }, {}, ["api"])).toEqual([{ after: [], services: ["api"], waitMs: 0 }]);
});
