import { join } from "node:path";
import { expect, test } from "vitest";
import { startHub, tempDir } from "../../lab/index.ts";

test("placement status counts a plan's only node in the singular", async () => {
  const hub = await startHub();
  expect((await hub.tugd(["placement", "status"])).stdout).toContain("with 0 nodes.");
  await hub.ok(["placement", "apply", join(tempDir({ plan: "nodes: {db-1: null}\ndeployments: {}" }), "plan")]);
  expect((await hub.tugd(["placement", "status"])).stdout).toContain("with 1 node.");
});
