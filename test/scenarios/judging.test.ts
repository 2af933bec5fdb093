import { expect } from "vitest";
import { healthcheck, scenario, script, server } from "../sim/scenario/index.ts";

const booting = (version: string, after: string, check: object) =>
  server(version, { environment: { READY_AFTER: after }, healthcheck: healthcheck(true, check) });
const migrating = booting("2", "500s", { interval: "5s", start_period: "600s" });

scenario("a release gets all of its start period", async ({ node }) => {
  await node.apply({ services: { app: server("1") } });
  expect(await node.apply({ services: { app: migrating } })).toMatchObject({ result: "applied" });
  expect(node.running()).toEqual({ app: "2" });
});

scenario("a release gets all of its retries", async ({ node }) => {
  const app = booting("1", "280s", { interval: "10s", retries: 30 });
  expect(await node.apply({ services: { app } })).toMatchObject({ result: "applied" });
});

for (const healthy_timeout_s of [120, 200]) {
  scenario(`a typed healthy_timeout_s of ${healthy_timeout_s} is the limit, and is named`, async ({ node }) => {
    await node.apply({ services: { app: server("1") } });
    expect(await node.apply({ services: { app: migrating }, manifest: { healthy_timeout_s } })).toMatchObject({
      code: "UNHEALTHY",
      detail: expect.stringMatching(/Not healthy in time.*`healthy_timeout_s`/),
    });
    expect(node.running()).toEqual({ app: "1" });
  });
}

scenario("a check with a long interval is judged long before the engine runs it", async ({ hub, node }) => {
  await hub.publish({ services: { app: booting("1", "40s", { interval: "1h" }) } });
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.container("app").health).toBe("starting");
  expect(await node.status()).toMatchObject({ state: "healthy" });
  expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 0 });
  expect(await hub.view()).toMatchObject({ state: "healthy" });
});

scenario("a check with a long interval that never passes does not take its interval to fail", async ({ node }) => {
  await node.apply({ services: { app: server("1") } });
  const app = server("2", { healthcheck: healthcheck(false, { interval: "1h" }) });
  // The engine would have called it unhealthy.
  expect((await node.apply({ services: { app } })).detail).toContain("Not healthy in time");
  expect(node.running()).toEqual({ app: "1" });
});

scenario("a pass of tugd's own does not outlast the run in which it came", async ({ node }) => {
  await node.apply({ services: { app: { ...booting("1", "40s", { interval: "1h" }), restart: "always" } } });
  node.restartEngine();
  expect(await node.status()).toMatchObject({ state: "starting" });
  expect(await node.tick()).toMatchObject({ result: "applied" });
});

scenario("a service waits for its dependency's check, but not for that check's long interval", async ({ node }) => {
  const db = booting("1", "40s", { interval: "1h" });
  const app = server("1", { depends_on: { db: { condition: "service_healthy" } } });
  expect(await node.apply({ services: { app, db } })).toMatchObject({ result: "applied" });
  expect(node.container("app").startedAtMs - node.container("db").startedAtMs).toBeGreaterThanOrEqual(40_000);
  expect(node.container("db").health).toBe("starting");
});

scenario("a slow start after a reboot is neither a failure nor a reason to restart it", async ({ node, wait }) => {
  await node.apply({ services: { app: { ...migrating, restart: "always" } } });
  node.restartEngine();
  expect(await node.tick()).toMatchObject({ result: "waiting", exitCode: 0 });
  await wait("7m");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.count("app")).toBe(2);
});

scenario("a check with a long interval that fails after a reboot is reported in time", async ({ node }) => {
  await node.apply({ services: { app: { ...booting("1", "1s", { interval: "1h", retries: 3 }), restart: "always" } } });
  node.container("app").readyAfterMs = Number.POSITIVE_INFINITY;
  node.restartEngine();
  expect(await node.tick()).toMatchObject({ result: "waiting" });
  expect(await node.tick()).toMatchObject({ result: "failed", code: "UNHEALTHY" });
});

scenario("settle_s counts from when the process runs, not from the engine's earlier stamp", async ({ node, when }) => {
  await node.apply({ services: { app: server("1") } });
  when(/engine: start shop-app-1 2/, () => {
    node.container("app").startedAtMs -= 4000;
  });
  const app = script("sleep 3; exit 1", { environment: { VERSION: "2" } });
  expect(await node.apply({ services: { app } })).toMatchObject({ code: "UNHEALTHY" });
});
