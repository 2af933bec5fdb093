import { expect } from "vitest";
import { scenario, server } from "../sim/scenario/index.ts";

const withData = (extra = {}) => server("1", { volumes: ["./data:/data"], ...extra });
const changed = (extra = {}, rest = {}) => ({
  services: { web: withData({ environment: { VERSION: "2" }, ...extra }) },
  ...rest,
});

for (const [what, code, named, project] of [
  ["a privileged service", "PRIVILEGED_REFUSED", "privileged", changed({ privileged: true })],
  [
    "a secret that has been deleted",
    "SECRET_MISSING",
    "absent",
    changed({}, { manifest: { secrets: { KEY: { path: "absent" } } } }),
  ],
  ["more than the disk has", "DISK_INSUFFICIENT", "MiB", changed({}, { manifest: { disk_need_bytes: 1e15 } })],
  ["a renamed data folder", "DATA_MOVED", "data_moved", changed({ volumes: ["./renamed:/data"] })],
]) {
  scenario(`a bundle with ${what} is refused with ${code}, and what runs is untouched`, async ({ hub, node }) => {
    const { sha } = await hub.publish({ services: { web: withData() } });
    await node.tick();
    node.files.store(`${node.paths().data}/data/rows`, "written");
    await hub.setSecret("absent", "secret-value");
    await hub.publish(project);
    await hub.call("DELETE", "secrets?path=absent");

    expect(await node.tick()).toMatchObject({ code, exitCode: 1, detail: expect.stringContaining(named) });

    expect([node.running(), node.count("web")]).toEqual([{ web: "1" }, 1]);
    expect(node.files.list(node.paths().releases)).toHaveLength(1);
    expect(await hub.view()).toMatchObject({ state: "failed", code, running_sha: sha });
  });
}

scenario("a refusal whose cause is mended needs no new publish", async ({ hub, node }) => {
  await hub.setSecret("key", "deleted-value");
  await hub.publish({ services: { web: server("${KEY}") }, manifest: { secrets: { KEY: { path: "key" } } } });
  await hub.call("DELETE", "secrets?path=key");
  expect(await node.tick()).toMatchObject({ code: "SECRET_MISSING" });

  await hub.setSecret("key", "secret-value");
  await node.tick();

  expect(node.running()).toEqual({ web: "secret-value" });
});

scenario("`allow_privileged` counts only for the stacks that the node lists", async ({ hub, node }) => {
  node.configure({ privileged_stacks: ["another"] });
  await hub.publish(changed({ privileged: true }, { manifest: { allow_privileged: true } }));
  expect(await node.tick()).toMatchObject({ code: "PRIVILEGED_REFUSED" });

  node.configure({ privileged_stacks: ["shop"] });
  expect(await node.tick()).toMatchObject({ result: "applied" });
});

scenario("a stack is still repaired while its next bundle is refused", async ({ hub, node }) => {
  await hub.publish({ services: { web: withData() } });
  await node.tick();
  await hub.publish(changed({ privileged: true }));
  await node.tick();

  node.crash("web");

  expect(await node.tick()).toMatchObject({ code: "PRIVILEGED_REFUSED" });
  expect(node.running()).toEqual({ web: "1" });
});

scenario(
  "`apply` goes back to an earlier bundle only with `--allow-rollback`",
  async ({ node }) => {
    const old = { services: { web: server("1") } };
    await node.apply(old);
    await node.apply({ services: { web: server("2") } });

    expect(await node.apply(old)).toMatchObject({ code: "ROLLBACK_REFUSED" });
    await node.apply(old, { allowRollback: true });

    expect(node.running()).toEqual({ web: "1" });
  },
  { enrolled: false },
);
