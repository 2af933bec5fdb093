import { expect, test } from "vitest";
import { driveRollouts } from "../../../src/hub/rollouts/drive.ts";
import { addNode, bundleOf, deployInTurn, publish, stackPath } from "../fleet.ts";
import { onBothDatabases } from "../harness.ts";

const ROLLBACK = `${stackPath()}/rollback`;

onBothDatabases("rolling back", (open) => {
  test("a rollback asks for the release that the node kept, and later nodes get that bundle too", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [first] = await deployInTurn(hub, [node], "1", "2");
    await hub.ok("POST", ROLLBACK);
    expect(await node.directive()).toMatchObject({
      action: "apply",
      desired_sha: first.sha,
      generation: 3,
      retained: true,
      release_id: "release-1",
      allow_rollback: true,
    });
    expect(await (await addNode(hub, "late")).directive()).toMatchObject({ desired_sha: first.sha });
  });

  test("each rollback goes one step further back, but a repeat of one that is still pending does not", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [first, second] = await deployInTurn(hub, [node], "1", "2", "3");
    const back = async () => (await hub.ok("POST", ROLLBACK)).nodes[0].sha;
    expect([await back(), await back()]).toEqual([second.sha, second.sha]);
    await node.tick();
    expect(await back()).toBe(first.sha);
    await node.tick();
    expect(await hub.call("POST", ROLLBACK)).toMatchObject({
      status: 409,
      body: { detail: expect.stringContaining("no earlier") },
    });
  });

  test.each([
    ["refresh", `${stackPath()}/refresh`, undefined],
    ["change of vars", "/v1/envs/default/vars", { values: { SITE: "new" } }],
  ])("a %s renders a pending rollback anew, and a repeat still goes no further", async (_, path, body) => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const shas = [];
    for (const version of ["1", "2", "3"]) {
      const bundle = await bundleOf(version, { "tugd.yaml": "vars: [SITE]\n" });
      await publish(hub, bundle);
      await node.tick();
      shas.push(bundle.sha);
    }
    await hub.ok("POST", ROLLBACK);
    await hub.ok("POST", path, body);
    const renewed = await node.directive();
    expect(renewed).toMatchObject({ desired_sha: shas[1], generation: 5, allow_rollback: true });
    expect(renewed.retained).toBeUndefined();
    expect((await hub.ok("POST", ROLLBACK)).nodes[0].sha).toBe(shas[1]);
    await hub.ok("POST", `${stackPath()}/refresh`);
    await node.tick();
    expect((await hub.ok("POST", ROLLBACK)).nodes[0].sha).toBe(shas[0]);
  });

  test("a rollout that follows a refreshed, pending rollback does not return to the bad bundle", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [first] = await deployInTurn(hub, [node], "1", "2");
    await node.checkin();
    await hub.ok("POST", ROLLBACK);
    await hub.ok("POST", `${stackPath()}/refresh`);
    const { rollout_id } = await publish(hub, await bundleOf("3"), { waves: { sizes: "100%" } });
    await hub.ok("POST", `/v1/rollouts/${rollout_id}/abort`);
    expect((await node.directive()).desired_sha).toBe(first.sha);
  });

  test("a deploy that ends after its rollback was ordered is not where the next rollback goes", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [first] = await deployInTurn(hub, [node], "1", "2");
    const bad = await bundleOf("3");
    const { generation } = await publish(hub, bad);
    await hub.ok("POST", ROLLBACK);
    await node.report({ sha: bad.sha, generation, result: "applied", work: "deploy" });
    await node.tick();
    await hub.ok("POST", ROLLBACK);
    expect((await node.directive()).desired_sha).toBe(first.sha);
  });

  test("nor is one that ends after its rollback and a further publish", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [first] = await deployInTurn(hub, [node], "1");
    const bad = await bundleOf("2");
    const { generation } = await publish(hub, bad);
    await hub.ok("POST", ROLLBACK);
    await publish(hub, await bundleOf("3"));
    await node.report({ sha: bad.sha, generation, result: "applied", work: "deploy" });
    await node.tick();
    expect((await hub.ok("POST", ROLLBACK)).nodes).toEqual([{ node_id: "a", sha: first.sha }]);
  });

  test("nor is one that ends after its rollout took the node down again", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const bad = await bundleOf("1");
    const { rollout_id } = await publish(hub, bad, { waves: { sizes: "100%" } });
    const { generation } = await node.directive();
    await hub.ok("POST", `/v1/rollouts/${rollout_id}/abort`);
    await node.report({ sha: bad.sha, generation, result: "applied", work: "deploy" });
    await node.tick();
    await driveRollouts(hub.hub);
    await deployInTurn(hub, [node], "2");
    expect(await hub.call("POST", ROLLBACK)).toMatchObject({
      status: 409,
      body: { detail: expect.stringContaining("no earlier") },
    });
  });

  test("a bundle that was rolled back before it ran can be published again, and is then a way back", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    await deployInTurn(hub, [node], "1");
    await publish(hub, await bundleOf("2"));
    await node.fail();
    await hub.ok("POST", ROLLBACK);
    await deployInTurn(hub, [node], "3");
    const [again] = await deployInTurn(hub, [node], "2", "4");
    expect((await hub.ok("POST", ROLLBACK)).nodes).toEqual([{ node_id: "a", sha: again.sha }]);
  });

  test("a bundle that is published again before the node has left it is a way back", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [, second] = await deployInTurn(hub, [node], "1", "2");
    await hub.ok("POST", ROLLBACK);
    await publish(hub, second, { allow_rollback: true });
    await node.tick();
    await deployInTurn(hub, [node], "3");
    expect((await hub.ok("POST", ROLLBACK)).nodes).toEqual([{ node_id: "a", sha: second.sha }]);
  });

  test("a rollback after a failed publish returns to what is running, not to the one before", async () => {
    const hub = await open();
    const node = await addNode(hub, "a");
    const [, second] = await deployInTurn(hub, [node], "1", "2");
    await publish(hub, await bundleOf("3"));
    await node.fail();
    expect((await hub.ok("POST", ROLLBACK)).nodes).toEqual([{ node_id: "a", sha: second.sha }]);
  });

  test("a rollback after a publish to a canary leaves the other nodes alone", async () => {
    const hub = await open();
    const nodes = [await addNode(hub, "canary"), await addNode(hub, "rest")];
    const [, second] = await deployInTurn(hub, nodes, "1", "2");
    await publish(hub, await bundleOf("3"), { nodes: ["canary"] });
    await nodes[0].tick();
    expect((await hub.ok("POST", ROLLBACK)).nodes).toEqual([{ node_id: "canary", sha: second.sha }]);
    expect(await nodes[1].directive()).toMatchObject({ action: "none" });
  });

  test("a node that joined after the bad publish goes back with the others", async () => {
    const hub = await open();
    const [first] = await deployInTurn(hub, [await addNode(hub, "a")], "1", "2");
    await (await addNode(hub, "late")).tick();
    expect((await hub.ok("POST", ROLLBACK)).nodes.map((node) => node.sha)).toEqual([first.sha, first.sha]);
  });

  test("--to takes the start of a published sha, and nothing that was only uploaded", async () => {
    const hub = await open();
    const [first] = await deployInTurn(hub, [await addNode(hub, "a")], "1", "2", "3");
    const unpublished = await bundleOf("4");
    await hub.ok("PUT", `${stackPath()}/bundles/${unpublished.sha}`, unpublished.archive);
    expect((await hub.call("POST", ROLLBACK, { to: unpublished.sha })).status).toBe(404);
    expect((await hub.ok("POST", ROLLBACK, { to: first.sha.slice(0, 12) })).nodes[0].sha).toBe(first.sha);
  });

  test("a rollback does not start a stack that was taken down", async () => {
    const hub = await open();
    await deployInTurn(hub, [await addNode(hub, "a")], "1", "2");
    await hub.ok("POST", `${stackPath()}/down`);
    expect((await hub.call("POST", ROLLBACK)).status).toBe(409);
    expect((await hub.call("POST", `${stackPath("unknown")}/rollback`)).body.code).toBe("STACK_UNKNOWN");
  });
});
