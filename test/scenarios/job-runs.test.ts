import { expect } from "vitest";
import { scenario, script, server } from "../sim/scenario/index.ts";

const withJob = (version: string, job = "exit 0", manifest = {}) => ({
  services: { web: server(version), migrate: script(job, { environment: { VERSION: version } }) },
  manifest: { jobs: ["migrate"], ...manifest },
});

scenario("a job has ended before any server is replaced", async ({ hub, node, until }) => {
  await hub.publish(withJob("1"));
  await node.tick();
  await hub.publish(withJob("2", "sleep 30; exit 0"));

  const tick = node.tick();
  await until(() => node.running().migrate === "2");
  await until(() => node.running().web !== "1");
  expect(node.container("migrate")).toMatchObject({ state: "exited", exitCode: 0 });

  expect(await tick).toMatchObject({ result: "applied" });
  expect(node.running()).toEqual({ web: "2" });
});

scenario(
  "a job runs once for each bundle: not for a refresh, a repair, a reboot or a rollback",
  async ({ hub, node }) => {
    await hub.publish(withJob("1"));
    await node.tick();
    await hub.order("refresh");
    await node.tick();
    node.destroy("web");
    await node.tick();
    node.reboot();
    await node.tick();
    expect(node.count("migrate")).toBe(1);

    await hub.publish(withJob("2"));
    await node.tick();
    await hub.order("rollback");
    await node.tick();
    expect([node.running(), node.count("migrate")]).toEqual([{ web: "1" }, 2]);
  },
);

for (const [what, job, why] of [
  ["fails", "echo no such table; exit 9", "code 9"],
  ["takes too long", "echo no such table; sleep infinity", "within 60 s"],
]) {
  scenario(`a job that ${what} stops the deploy, and the servers are untouched`, async ({ hub, node }) => {
    await hub.publish(withJob("1"));
    await node.tick();
    await hub.publish(withJob("2", job, { job_timeout_s: 60 }));

    expect(await node.tick()).toMatchObject({
      code: "JOB_FAILED",
      detail: expect.stringContaining(why),
      logTail: expect.stringContaining("no such table"),
    });
    await node.tick();

    expect([node.running(), node.count("web"), node.count("migrate")]).toEqual([{ web: "1" }, 1, 2]);
  });
}

scenario("a job that outlives a killed agent is waited for, and not started twice", async ({ hub, node, when }) => {
  await hub.publish(withJob("1", "sleep 30; exit 0"));
  when(/engine: start shop-migrate-1/, () => node.kill());
  await node.tick();

  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect([node.running(), node.count("migrate")]).toEqual([{ web: "1" }, 1]);
});

scenario("a one-shot that ends within the deploy runs again only for a new bundle", async ({ hub, node }) => {
  const project = (version: string) => ({ services: { web: server(version), seed: script("exit 0") } });
  await hub.publish(project("1"));
  await node.tick();
  node.restartEngine();
  await node.tick();
  expect([node.count("seed"), await node.status()]).toMatchObject([1, { state: "healthy", finished: ["seed"] }]);

  await hub.publish(project("2"));
  await node.tick();
  expect(node.count("seed")).toBe(2);
});

for (const [what, cutOff] of [
  ["a restart of the engine", "restartEngine"],
  ["a reboot", "reboot"],
] as const) {
  scenario(`a job that ${what} cut off runs again only when asked`, async ({ hub, node, until }) => {
    await hub.publish(withJob("1"));
    await node.tick();
    const slow = withJob("2", "sleep 30; exit 0");
    await hub.publish(slow);
    const ticked = node.tick();
    await until(() => node.running().migrate === "2");

    node[cutOff]();
    await ticked;
    await node.tick();
    await node.tick();

    expect([node.running(), node.count("migrate")]).toEqual([{ web: "1" }, 2]);
    expect((await hub.view()).attempt).toMatchObject({
      code: "JOB_FAILED",
      detail: expect.stringMatching(/engine has restarted since it began.*not run again unasked/),
    });

    await hub.publish(slow);
    await node.tick();
    expect([node.running(), node.count("migrate")]).toEqual([{ web: "2" }, 3]);
  });
}
