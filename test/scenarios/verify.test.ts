import { expect } from "vitest";
import { scenario, script } from "../sim/scenario/index.ts";

const httpd = (version: string, environment = {}, extra = {}) =>
  script("httpd", { environment: { VERSION: version, ...environment }, ...extra });
const site = (web: object, check = {}, manifest = {}) => ({
  services: { web },
  manifest: { verify: [{ service: "web", ...check }], ...manifest },
});
const proxied = (api: object, manifest = {}) => ({
  services: { api, proxy: httpd("1", { UPSTREAM: "api" }, { depends_on: { api: { condition: "service_started" } } }) },
  manifest: { verify: [{ service: "proxy", port: 80, path: "/users", status: 200 }], ...manifest },
});

scenario("a release that runs but gives the wrong answer is rolled back", async ({ hub, node }) => {
  await hub.publish(site(httpd("1")));
  await node.tick();

  await hub.publish(site(httpd("2", { STATUS: "500" })));

  const detail = expect.stringContaining("shop-web-1 answers GET / on port 80 with 500");
  expect(await node.tick()).toMatchObject({ code: "UNHEALTHY", detail, work: { kind: "rollback" } });
  expect([node.running(), (await hub.view()).running.health]).toEqual([{ web: "1" }, "healthy"]);
});

for (const [STATUS, status, result] of [
  ["302", undefined, "applied"],
  ["302", 200, "failed"],
  ["404", undefined, "failed"],
  ["401", 401, "applied"],
] as const) {
  scenario(`an answer of ${STATUS} where ${status ?? "no status"} is given has ${result}`, async ({ hub, node }) => {
    await hub.publish(site(httpd("1", { STATUS }), { status }));

    expect(await node.tick()).toMatchObject({ result });
  });
}

scenario("a deploy waits for a server that is slow to listen, and does not restart it", async ({ hub, node }) => {
  await hub.publish(site(httpd("1", { READY_AFTER: "90s" })));

  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect(node.count("web")).toBe(1);
});

scenario("a first release that fails its check counts only once it passes", async ({ hub, node }) => {
  await hub.publish(site(httpd("1", { STATUS: "500" })));
  await node.tick();
  expect(await node.tick()).toMatchObject({ result: "failed" });
  expect((await hub.view()).running.health).toBe("unhealthy");

  node.container("web").answer = { status: 200 };

  expect(await node.tick()).toMatchObject({ result: "applied" });
});

scenario("a restored release is checked too", async ({ hub, node }) => {
  const shop = (web: object) => ({
    services: { web, docs: httpd("1") },
    manifest: { verify: [{ service: "docs" }], no_heal: ["docs"] },
  });
  await hub.publish(shop(httpd("1")));
  await node.tick();
  node.container("docs").answer = { status: 500 };

  await hub.publish(shop(httpd("2")));

  expect(await node.tick()).toMatchObject({ code: "RESTORE_FAILED" });
  expect((await hub.view()).running).toMatchObject({
    health: "unhealthy",
    detail: expect.stringContaining("with 500"),
  });
});

scenario("a proxy that holds the address of a replaced container is restarted", async ({ hub, node }) => {
  await hub.publish(proxied(httpd("1")));
  await node.tick();

  await hub.publish(proxied(httpd("2")));

  expect(await node.tick()).toMatchObject({ result: "applied" });
  expect([node.dockerd.httpStatus(node.container("proxy"), 80), node.count("proxy")]).toEqual([{ status: 200 }, 2]);
});

scenario("after a rollback, the proxy reaches the restored container", async ({ hub, node }) => {
  await hub.publish(proxied(httpd("1")));
  await node.tick();

  await hub.publish(proxied(httpd("2", { STATUS: "500" })));

  expect(await node.tick()).toMatchObject({ code: "UNHEALTHY", work: { kind: "rollback" } });
  expect([node.running().api, node.dockerd.httpStatus(node.container("proxy"), 80)]).toEqual(["1", { status: 200 }]);
});

scenario("a proxy is restarted after a repair has replaced what lies behind it", async ({ hub, node }) => {
  await hub.publish(proxied(httpd("1")));
  await node.tick();

  node.destroy("api");
  expect(await node.tick()).toMatchObject({ exitCode: 1 });

  expect(await node.tick()).toMatchObject({ exitCode: 0, work: { kind: "heal" } });
  expect(node.dockerd.httpStatus(node.container("proxy"), 80)).toEqual({ status: 200 });
});

scenario("a blip is no failure", async ({ hub, node, wait }) => {
  await hub.publish(site(httpd("1")));
  await node.tick();
  const web = node.container("web");

  web.answer = { status: 503 };
  wait("7s").then(() => Object.assign(web, { answer: undefined }));

  expect(await node.tick()).toMatchObject({ exitCode: 0 });
  expect((await hub.events()).map(({ kind }) => kind)).not.toContain("stack.unhealthy");
});

scenario("under the daemon a wrong answer that lasts is unhealthy, and restarts nothing", async (story) => {
  const { hub, node, until, wait } = story;
  const running = async () => (await hub.view()).running;
  node.configure({ interval_s: 600 });
  await hub.publish(site(httpd("1")));
  node.startDaemon();
  await until(async () => (await running())?.health === "healthy");
  await wait("1m");

  node.container("web").answer = { status: 500 };
  await until(async () => (await running()).health === "unhealthy", "1m");
  expect((await running()).detail).toMatch(/with 500.*a restart would not help/);
  await wait("10m");
  node.container("web").answer = undefined;
  await until(async () => (await running()).health === "healthy", "1m");

  expect(node.count("web")).toBe(1);
});

for (const [what, extra, starts] of [
  ["is restarted", {}, 2],
  ["is only reported if it has data", { volumes: ["./db:/db"] }, 1],
] as const) {
  scenario(`a server that has stopped answering ${what}`, async ({ hub, node, wait }) => {
    await hub.publish(site(httpd("1", {}, extra)));
    await node.tick();
    await wait("5m");

    node.container("web").answer = { silence: "no answer within 5 s" };

    expect([(await node.tick()).exitCode, node.count("web")]).toEqual([2 - starts, starts]);
  });
}

scenario("a slow server that has crashed is starting, not ill, until it listens again", async ({ hub, node, wait }) => {
  await hub.publish(site(httpd("1", { READY_AFTER: "90s" })));
  await node.tick();

  node.crash("web");
  await node.tick();
  expect((await hub.view()).running.health).toBe("starting");
  await wait("90s");
  await node.tick();

  expect([(await hub.view()).running.health, node.count("web")]).toEqual(["healthy", 2]);
});

for (const [fact, services, more] of [
  ["Did you mean `web`?", { web: httpd("1") }, { verify: [{ service: "wbe" }] }],
  ["runs only once", { web: script("exit 0"), app: httpd("1") }, { jobs: ["web"] }],
  ["outside the stack", { web: httpd("1", {}, { network_mode: "host" }) }, {}],
  ["outside the stack,", { web: httpd("1", {}, { network_mode: "container:other" }) }, {}],
  [
    "outside the stack, so",
    { web: httpd("1", {}, { network_mode: "service:vpn" }), vpn: httpd("1", {}, { network_mode: "host" }) },
    {},
  ],
] as const) {
  scenario(`a check that cannot be made is refused before anything starts: ${fact}`, async ({ hub, node }) => {
    await hub.publish({ services, manifest: { verify: [{ service: "web" }], allow_privileged: true, ...more } });

    expect(await node.tick()).toMatchObject({ code: "MANIFEST_INVALID", detail: expect.stringContaining(fact) });
    expect(node.running()).toEqual({});
  });
}
