import { expect } from "vitest";
import { healthcheck, scenario, script, server } from "../sim/scenario/index.ts";

const good = { services: { web: server("good") } };
const bad = (manifest = {}) => ({ services: { web: script("echo last words; exit 7") }, manifest });

for (const [what, web, why] of [
  ["exits", script("echo last words; exit 7"), "exited with code 7"],
  ["crash-loops", script("echo last words; exit 7", { restart: "always" }), "keeps restarting"],
  ["fails its check", script("echo last words; sleep infinity", { healthcheck: healthcheck(false) }), "is unhealthy"],
]) {
  scenario(
    `a release that ${what} is undone at once, and its last words are reported`,
    async ({ hub, node, world }) => {
      const { sha } = await hub.publish(good);
      await node.tick();
      await hub.publish({ services: { web }, manifest: { healthy_timeout_s: 3600, settle_s: 1800 } });

      expect(await node.tick()).toMatchObject({
        code: "UNHEALTHY",
        exitCode: 1,
        detail: expect.stringContaining(why),
        logTail: expect.stringContaining("last words"),
      });
      expect(world.nowMs).toBeLessThan(60_000);
      expect(node.running()).toEqual({ web: "good" });
      expect(await hub.view()).toMatchObject({ state: "failed", running_sha: sha });
    },
  );
}

scenario("a release that failed is tried again only when it is published again", async ({ hub, node, wait }) => {
  await hub.publish(good);
  await node.tick();
  await hub.publish(bad());
  await node.tick();

  await wait("10m");
  expect(await node.tick()).toMatchObject({ code: "UNHEALTHY", exitCode: 1 });
  expect(node.count("web")).toBe(3);

  await hub.publish(bad());
  await node.tick();
  expect(node.count("web")).toBe(5);
});

scenario("the restored release is repaired, and the hub still shows the failure", async ({ hub, node }) => {
  await hub.publish(good);
  await node.tick();
  await hub.publish(bad());
  await node.tick();

  node.destroy("web");
  await node.tick();

  expect(node.running()).toEqual({ web: "good" });
  expect(await hub.view()).toMatchObject({ state: "failed", detail: expect.stringContaining("was restored") });
});

scenario("a first release that fails stays as it is, for inspection", async ({ hub, node }) => {
  await hub.publish(bad());
  expect((await node.tick()).detail).toContain("no healthy release came before it");

  expect(await node.tick()).toMatchObject({ exitCode: 1 });
  expect([node.container("web").exitCode, node.count("web")]).toEqual([7, 1]);
  expect(await node.status()).toMatchObject({ state: "failed", applied_sha: null });
});

scenario("with `auto_rollback: false` a failed release stays until the next publish", async ({ hub, node }) => {
  await hub.publish(good);
  await node.tick();
  await hub.publish(bad({ auto_rollback: false }));

  expect((await node.tick()).detail).toContain("auto_rollback is false");
  expect(node.container("web").exitCode).toBe(7);

  await hub.publish({ services: { web: server("mended") } });
  await node.tick();
  expect(node.running()).toEqual({ web: "mended" });
});

scenario("a check that passes only after the timeout fails the deploy", async ({ hub, node }) => {
  await hub.publish(good);
  await node.tick();
  const slow = server("slow", { healthcheck: healthcheck(true, { interval: "20s" }) });
  await hub.publish({ services: { web: slow }, manifest: { healthy_timeout_s: 1 } });

  expect(await node.tick()).toMatchObject({ code: "UNHEALTHY", detail: expect.stringContaining("in time") });
  expect(node.running()).toEqual({ web: "good" });
});

scenario("a restore that fails too is named as such", async ({ hub, node, when }) => {
  await hub.publish(good);
  await node.tick();
  await hub.publish(bad());

  when(/engine: start \S+ good/, () => node.crash("web"));

  expect(await node.tick()).toMatchObject({
    code: "RESTORE_FAILED",
    detail: expect.stringMatching(/exited with code 7.*failed too.*was left as the current release/),
  });
});

scenario("`rollback` goes back with no secret to read and no registry, also when frozen", async ({ hub, node }) => {
  const version = (name: string) => ({
    services: { web: server(`${name} \${KEY}`, { image: `registry.test/app:${name}` }) },
    manifest: { secrets: { KEY: { path: "key" } } },
  });
  await hub.setSecret("key", "first-value");
  await hub.publish(version("1"));
  await node.tick();
  await hub.setSecret("key", "second-value");
  await hub.publish(version("2"));
  await node.tick();

  await hub.call("DELETE", "secrets?path=key");
  await hub.order("freeze");
  node.reachesRegistry = false;
  await expect(hub.publish(version("3"))).rejects.toMatchObject({ code: "STACK_FROZEN" });
  await hub.order("rollback");

  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.running()).toEqual({ web: "1 second-value" });
});

scenario("an earlier bundle is published again only with `--allow-rollback`", async ({ hub, node }) => {
  await hub.publish(good);
  await node.tick();
  await hub.publish({ services: { web: server("newer") } });
  await node.tick();

  await expect(hub.publish(good)).rejects.toMatchObject({ code: "ROLLBACK_REFUSED" });
  await hub.publish(good, { allow_rollback: true });
  await node.tick();

  expect(node.running()).toEqual({ web: "good" });
});

scenario("after a late rollback, the bundle that runs can be published again", async ({ hub, node, until, wait }) => {
  const { sha } = await hub.publish(good);
  node.startDaemon();
  await until(async () => (await hub.view()).state === "healthy");
  await hub.publish({ services: { web: script("sleep 15; exit 3", { restart: "always" }) } });
  await until(async () => (await hub.view()).attempt.code === "CRASH_LOOP");
  await wait("10s");
  const ids = node.ids();

  await hub.publish(good);

  await until(async () => (await hub.view()).state === "healthy");
  expect([(await hub.view()).running.sha, node.ids()]).toEqual([sha, ids]);
});

scenario("a halted rollout and its way back are one row of the history", async ({ hub, node, until }) => {
  await hub.publish(good);
  node.startDaemon();
  await until(async () => (await hub.view()).state === "healthy");

  const { sha, rollout_id } = await hub.publish({ services: { web: script("exit 1") } }, { waves: { sizes: "1" } });
  await until(async () => (await hub.events()).some(({ kind }) => kind === "rollout.reverted"));

  expect((await hub.call("GET", "stacks/shop/history")).changes).toMatchObject([
    {
      sha,
      rollout_id,
      outcome: "halted",
      node_count: 1,
      succeeded: 0,
      failed: 1,
      back: { node_count: 1, succeeded: 1 },
    },
    { generation: 1, succeeded: 1 },
  ]);
});
