import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tempDir, tugd } from "../../lab/index.ts";

const file = (content: string) => join(tempDir({ file: content }), "file");

describe("placement commands that need no hub", () => {
  const assign = (nodes: string, ...more: string[]) =>
    tugd(["placement", "assign", "--name", "db", "--instances", "3", "--nodes", nodes, "--json", ...more]);

  test("assign reads its own output as the prior plan, however it was saved, and refuses a damaged one", async () => {
    const { stdout } = await assign("c, a,b");
    const next = await assign("b,c,d", "--prior", file(`\uFEFF${stdout.replaceAll("\n", "\r\n")}`));
    expect(next.json().assignments).toEqual({ 0: "d", 1: "b", 2: "c" });
    const damaged = await assign("b,c,d", "--prior", file(stdout.slice(0, 50)));
    expect([damaged.exitCode, damaged.json().code]).toEqual([1, "INPUT_INVALID"]);
  });

  test("apply --check reads names as they were typed and values with their types", async () => {
    const yaml = `
nodes: {007: null}
deployments:
  db:
    instances:
      - node: 007
        endpoints:
          api: {url: "http://db.test", health_url: "http://db.test/health", readiness: {open: true, node: 7}}
`;
    const { plan } = (await tugd(["placement", "apply", "--check", "--json", file(yaml)])).json();
    expect(plan.nodes).toEqual({ "007": null });
    expect(plan.deployments.db.instances).toMatchObject([
      { node: "007", endpoints: { api: { readiness: { open: true, node: 7 } } } },
    ]);
    const misspelt = await tugd(["placement", "apply", "--check", file(yaml.replace("readiness", "readyness"))]);
    expect([misspelt.exitCode, misspelt.stderr]).toEqual([1, expect.stringContaining("did you mean `readiness`?")]);
  });

  test("apply --check takes a plan that leaves `nodes` to the hub, and holds one that lists them to its list", async () => {
    const check = (yaml: string) => tugd(["placement", "apply", "--check", "--json", file(yaml)]);
    const deployments = "deployments: {db: {instances: [{node: db-1}]}}\n";
    const { exitCode, json } = await check(deployments);
    expect([exitCode, Object.keys(json().plan)]).toEqual([0, ["revision", "deployments"]]);
    expect((await check(`nodes: {}\n${deployments}`)).json().code).toBe("PLAN_INVALID");
    expect((await check("deployments: {db: {instances: []}}")).json().code).toBe("PLAN_INVALID");
  });
});
