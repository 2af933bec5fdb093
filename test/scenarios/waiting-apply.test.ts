import { expect } from "vitest";
import { scenario, server } from "../sim/scenario/index.ts";

const needing = (version: string, environment = {}, manifest = {}) => ({
  services: { web: server(version, { environment, volumes: ["shared:/shared:ro"] }) },
  top: { volumes: { shared: { external: true, name: "shared" } } },
  manifest,
});
const withSecret = needing("1", { PASS: "${PASS}" }, { secrets: { PASS: { path: "shop" } } });
const secrets = { PASS: "only-in-the-secrets-file" };
const alone = { enrolled: false };

scenario(
  "an apply that waits is carried out by a later tick, with its secrets, which are kept no longer",
  async ({ node, wait }) => {
    const applied = await node.apply(withSecret, { secrets });
    expect(applied).toMatchObject({ result: "waiting", detail: expect.stringContaining("next tick tries it again") });
    node.files.store("/root/secrets.json", "{}");
    expect(node.files.require(node.paths().waitingSecrets).mode & 0o777).toBe(0o600);
    expect(node.files.text(node.paths().journal)).not.toContain(secrets.PASS);
    expect(await node.tick({ prune: true })).toMatchObject({ result: "waiting", code: "EXTERNAL_MISSING" });

    node.reboot();
    node.dockerd.makeVolume("shared");
    await wait("1m");
    expect(await node.tick()).toMatchObject({ result: "applied", exitCode: 0 });
    expect(node.container("web").environment.PASS).toBe(secrets.PASS);
    expect(node.files.text(node.paths().waitingSecrets)).toBeUndefined();
    await node.tick();
    expect(node.count("web")).toBe(1);
  },
  alone,
);

scenario(
  "the daemon carries it out, while what ran before stays up",
  async ({ node, until, wait }) => {
    await node.apply({ services: { web: server("1") } });
    node.startDaemon();
    node.reachesRegistry = false;
    const next = { services: { web: server("2", { image: "registry.test/app:2" }) } };
    expect(await node.apply(next)).toMatchObject({ result: "waiting", code: "PULL_FAILED" });
    await wait("10m");
    expect(node.running()).toEqual({ web: "1" });
    node.reachesRegistry = true;
    await until(() => node.running().web === "2");
  },
  alone,
);

scenario(
  "`remove` ends it, and takes its secrets",
  async ({ node }) => {
    await node.apply(withSecret, { secrets });
    await node.remove();
    expect(node.files.text(node.paths().waitingSecrets)).toBeUndefined();
    node.dockerd.makeVolume("shared");
    await node.tick();
    expect(node.running()).toEqual({});
  },
  alone,
);

scenario(
  "a newer apply ends it, even one that is refused",
  async ({ node }) => {
    await node.apply(withSecret, { secrets });
    expect(await node.apply({ services: { web: server("2", { privileged: true }) } })).toMatchObject({
      result: "failed",
    });
    expect(node.files.text(node.paths().waitingSecrets)).toBeUndefined();
    node.dockerd.makeVolume("shared");
    await node.tick();
    expect(node.running()).toEqual({});
  },
  alone,
);

scenario("the hub's order ends it, also when that is only to go on", async ({ hub, node }) => {
  await hub.publish({ services: { web: server("hub") } });
  await node.tick();
  expect(await node.apply(withSecret, { secrets })).toMatchObject({ result: "waiting" });
  node.dockerd.makeVolume("shared");
  expect(await node.tick()).toMatchObject({ result: "applied" });
  await node.tick();
  expect([node.running(), node.count("web")]).toEqual([{ web: "hub" }, 1]);
  expect([node.files.text(node.paths().waitingSecrets), (await hub.view()).state]).toEqual([undefined, "healthy"]);
});

scenario(
  "a retry that fails for good is the last",
  async ({ node, wait }) => {
    const project = needing("1");
    project.services.web.command = ["sh", "-c", "exit 1"];
    await node.apply(project);
    node.dockerd.makeVolume("shared");
    expect(await node.tick()).toMatchObject({ result: "failed", code: "UNHEALTHY" });
    await wait("1h");
    await node.tick();
    expect(node.count("web")).toBe(1);
  },
  alone,
);
