import { expect, onTestFinished, test } from "vitest";
import { addNode, deployInTurn } from "../../hub/fleet.ts";
import { openTestHub } from "../../hub/harness.ts";
import { isolatedEnv } from "../../lab/cli.ts";
import { tempDir } from "../../lab/index.ts";
import { runWarm } from "../../lab/warm.ts";

test("each command that changes a stack shows its dry run, asks nothing, and leaves no event", async () => {
  const hub = await openTestHub({ listen: true });
  onTestFinished(hub.close);
  const node = await addNode(hub, "a");
  const [first, second] = (await deployInTurn(hub, [node], "1", "2")).map(({ sha }) => sha.slice(0, 12));
  await node.checkin({ host: { supports: ["tasks"] } });
  await hub.ok("POST", "/v1/envs", { env_id: "prod" });
  await addNode(hub, "p", { env: "prod" });
  const env = { ...isolatedEnv(tempDir()), TUGD_HUB: hub.url, TUGD_TOKEN: hub.adminToken };
  const before = await hub.ok("GET", "/v1/events");

  for (const [line, said] of [
    ["rollback shop --env default", `shop would run ${first} on a.`],
    ["down shop --env default --purge-volumes", "shop would be down on a."],
    ["up shop --env default", "No node would get anything new."],
    ["freeze shop --env default", "would be frozen"],
    ["promote shop --from default --to prod", `shop would run ${second} on p.`],
    ["secret set db --env default", "It would be version 1 of db"],
    ["node add b --env default", "b would get shop."],
    ["restart shop --env default", "a: Restarts"],
    ["pause shop --env default --stop", "a: Takes its containers down"],
    ["resume shop --env default", "a: It is not paused"],
    ["snapshot create shop --env default", "a: Copies its data"],
    ["backup create shop --env default", "a: CONFLICT: shop has no `backup`"],
  ]) {
    const { stdout, stderr } = await runWarm([...line.split(" "), "--dry-run"], { env, input: "a-value" });
    expect(stdout + stderr, line).toContain(said);
    expect(stdout, line).toContain("Nothing was changed.");
  }
  expect((await hub.ok("GET", "/v1/events")).events).toEqual(before.events);
});
