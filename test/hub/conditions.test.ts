// Dry runs, and requests that name the version which their sender has seen.
import { expect, test } from "vitest";
import { addNode, bundleOf, deployInTurn, publish, stackPath } from "./fleet.ts";
import { onBothDatabases, type TestHub } from "./harness.ts";

const SHOP = stackPath();
const versionOf = async (hub: TestHub, path = SHOP) => (await hub.ok("GET", path)).version;
const HOST = { host: { supports: ["tasks", "snapshots", "pull"] } };

/** All that a dry run must leave as it is. */
async function stored({ hub: { db } }: TestHub) {
  const tables = ["stacks", "node_specs", "changes", "revisions", "rollouts", "events", "vars", "bundles", "nodes"];
  return Promise.all(
    tables.map((table) =>
      db
        .selectFrom(table as "stacks")
        .selectAll()
        .execute(),
    ),
  );
}

onBothDatabases("conditions", (open, _, ruleTest) => {
  async function scene() {
    const hub = await open();
    const nodes = [await addNode(hub, "a"), await addNode(hub, "b")];
    const bundles = await deployInTurn(hub, nodes, "1", "2", "3");
    return { hub, nodes, shas: bundles.map(({ sha }) => sha) };
  }

  test("of two rollbacks that are sent at once from the same page, one is carried out", async () => {
    const { hub, nodes, shas } = await scene();
    const body = { if_version: await versionOf(hub) };

    const replies = await Promise.all([1, 2].map(() => hub.call("POST", `${SHOP}/rollback`, body)));
    for (const node of nodes) await node.tick();
    replies.push(await hub.call("POST", `${SHOP}/rollback`, body));

    expect(replies.map((reply) => reply.body.code ?? "done").sort()).toEqual(["STALE", "STALE", "done"]);
    expect((await hub.ok("GET", SHOP)).running).toMatchObject([{ sha: shas[1], nodes: 2 }]);
  });

  ruleTest("every change has a dry run that stores nothing, and refuses a version that has been replaced", async () => {
    const { hub, nodes, shas } = await scene();
    const old = await versionOf(hub);
    await publish(hub, await bundleOf("4", { "tugd.yaml": "vars: [SITE]\n" }), {});
    for (const node of nodes) await node.tick().then(() => node.checkin(HOST));
    await hub.ok("POST", `${SHOP}/down`, { nodes: ["b"] });
    const snapshots = [{ node_id: "a", id: "x", sha: shas[0], release_id: null }];
    const changes = [
      ...["rollback", "refresh", "down", "up", "freeze", "unfreeze"].map((verb) => [`${SHOP}/${verb}`, {}]),
      [`${SHOP}/restore-snapshots`, { snapshots }],
      ["/v1/envs/default/vars", { stack: "shop", values: { SITE: "x" } }],
    ] as [string, object][];
    const [before, if_version] = [await stored(hub), await versionOf(hub)];

    for (const [path, body] of changes) {
      await hub.ok("POST", path, { ...body, if_version, dry_run: true });
      expect((await hub.call("POST", path, { ...body, if_version: old })).body.code, path).toBe("STALE");
    }
    const { nodes: reached } = await hub.ok("POST", `${SHOP}/rollback`, { dry_run: true });

    expect(reached).toEqual([{ node_id: "a", sha: shas[2] }]);
    expect(await stored(hub)).toEqual(before);
  });

  ruleTest(
    "a node that joins and a wave that begins leave the version, and a freeze or an abort does not",
    async () => {
      const { hub, nodes } = await scene();
      const versions = [await versionOf(hub)];
      await addNode(hub, "c");
      expect(await versionOf(hub)).toBe(versions[0]);

      const { rollout_id } = await publish(hub, await bundleOf("4"), { waves: { sizes: "1,2,100%" } });
      versions.push(await versionOf(hub));
      await expect
        .poll(async () => {
          for (const node of nodes) await node.tick();
          return (await hub.ok("GET", `/v1/rollouts/${rollout_id}`)).waves.begun;
        })
        .toBeGreaterThan(1);
      expect(await versionOf(hub)).toBe(versions[1]);

      const before = await stored(hub);
      expect(await hub.ok("POST", `/v1/rollouts/${rollout_id}/pause`, { dry_run: true })).toMatchObject({
        state: "paused",
      });
      await hub.ok("POST", `/v1/rollouts/${rollout_id}/abort`, { dry_run: true });
      expect((await stored(hub))[1]).toEqual(before[1]);
      const { paused_at } = await hub.ok("POST", `/v1/rollouts/${rollout_id}/pause`);
      await hub.ok("POST", `/v1/rollouts/${rollout_id}/resume`, { if_paused_at: paused_at });
      hub.advance(1000);
      await hub.ok("POST", `/v1/rollouts/${rollout_id}/pause`);
      const again = await hub.call("POST", `/v1/rollouts/${rollout_id}/resume`, { if_paused_at: paused_at });
      expect(again.body.code).toBe("STALE");

      for (const path of [`/v1/rollouts/${rollout_id}/abort`, `${SHOP}/freeze`]) {
        await hub.ok("POST", path);
        versions.push(await versionOf(hub));
      }
      expect(new Set(versions).size).toBe(4);
    },
  );

  ruleTest("a promotion takes only the release that was seen, to an environment as it was seen", async () => {
    const { hub, nodes, shas } = await scene();
    await hub.ok("POST", "/v1/envs", { env_id: "prod" });
    await addNode(hub, "p", { env: "prod" });
    const { version, elsewhere } = await hub.ok("GET", SHOP);
    const body = { from: "default", if_from_version: version, if_version: elsewhere[0].version };
    const promote = async (more = {}) =>
      (await hub.call("POST", `${stackPath("shop", "prod")}/promote`, { ...body, ...more })).body;
    const before = await stored(hub);

    expect(await promote({ dry_run: true })).toMatchObject({ nodes: [{ node_id: "p", sha: shas[2] }] });
    expect(await stored(hub)).toEqual(before);
    expect(await promote()).toMatchObject({ sha: shas[2] });
    expect(await promote()).toMatchObject({ code: "STALE", detail: expect.stringContaining("in prod") });
    await deployInTurn(hub, nodes, "4");
    expect(await promote({ if_version: undefined })).toMatchObject({
      code: "STALE",
      detail: expect.stringContaining("in default"),
    });
  });

  ruleTest("a secret is set over the version that was seen, and a node is added only if it is new", async () => {
    const { hub } = await scene();
    const set = async (more) =>
      (await hub.call("PUT", "/v1/envs/default/secrets", { path: "db", value: "hunter22", ...more })).body;
    const add = async (more) => (await hub.call("POST", "/v1/envs/default/nodes", { if_new: true, ...more })).body;
    const before = await stored(hub);

    expect(await set({ if_version: 0, dry_run: true })).toMatchObject({ version: 1 });
    expect(await add({ node_id: "c", dry_run: true })).toMatchObject({ join: "", install: "", stacks: ["shop"] });
    expect(await add({ node_id: "a" })).toMatchObject({ code: "CONFLICT" });
    expect((await add({ node_id: "c", upgrade_keys: ["upgrade.pub"] })).detail).toContain("tugd keygen");
    expect(await stored(hub)).toEqual(before);
    expect(await set({ if_version: 0 })).toMatchObject({ version: 1 });
    expect(await set({ if_version: 0 })).toMatchObject({ code: "STALE" });
  });

  ruleTest("a task's dry run names what it would do on each node, or why it would not run there", async () => {
    const { hub, nodes, shas } = await scene();
    const containers = [{ name: "shop-web-1", service: "web", state: "running" }];
    nodes[0].stacks.set("shop", { ...nodes[0].stacks.get("shop"), applied_sha: shas[2], containers });
    await nodes[0].checkin(HOST);
    const { token } = await hub.ok("POST", "/v1/tokens", { name: "oncall", role: "operator" });
    const preview = async (query: string) =>
      (await hub.call("GET", `${SHOP}/task-preview?${query}`, undefined, { token })).body;

    expect((await preview("kind=restart")).nodes).toMatchObject([
      { node_id: "a", effect: "Restarts web, and waits for health." },
      { node_id: "b", refusal: { code: "AGENT_TOO_OLD" } },
    ]);
    expect((await preview("kind=restart&service=db&nodes=a")).nodes).toMatchObject([{ refusal: { code: "USAGE" } }]);
    expect((await preview("kind=backup-create&nodes=a")).nodes).toMatchObject([{ refusal: { code: "CONFLICT" } }]);
    expect(await preview("kind=restart&nodes=a,z")).toMatchObject({ code: "STACK_UNKNOWN" });
    expect(await preview("kind=pause&stop=true")).toMatchObject({ code: "FORBIDDEN" });
    expect(await preview("kind=resume&if_version=old")).toMatchObject({ code: "STALE" });
  });
});
