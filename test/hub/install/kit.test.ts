import { spawnSync } from "node:child_process";
import fc from "fast-check";
import { expect, test } from "vitest";
import { renderKit } from "../../../src/hub/install/kit.ts";

const offer = { packages: [], agentSha256: "a".repeat(64) };
const join = {
  node_id: "web-1",
  env_id: "prod",
  production: true,
  hub: { url: "https://hub.test" },
  vault: {},
  grant: "grant",
};

/** What the kit's variable holds when a shell has read its assignments, and none of its steps. */
function valueIn(kit: string, name: string): string {
  const assignments = kit.slice(kit.indexOf("{") + 1, kit.lastIndexOf("# Installs the tugd agent"));
  return spawnSync("sh", { input: `${assignments}printf %s "$${name}"`, encoding: "utf8" }).stdout;
}

test("values written into the kit stay text", () => {
  const text = fc.string({ unit: fc.constantFrom(..."'\"`$(){}\\\n;&|# é*aX"), size: "medium" });
  fc.assert(
    fc.property(text, (ca) => valueIn(renderKit({ ...join, hub: { ...join.hub, ca } }, offer), "hub_ca") === ca),
    { numRuns: 50 },
  );
});

test("a kit that is cut off at any line is no script at all", { tags: ["slow"] }, () => {
  const lines = renderKit(join, offer).trimEnd().split("\n");
  const input = `${lines.join("\n")}\n`;
  const loop = 'while IFS= read -r line; do part="$part$line\n"; n=$((n + 1)); sh -nc "$part" 2>&- && echo $n; done';
  expect(spawnSync("sh", ["-c", loop], { input, encoding: "utf8" }).stdout).toBe(`1\n${lines.length}\n`);
});

test.each([
  [undefined, "8775"],
  ["10.0.0.5:9000", "10.0.0.5:9000"],
  ["[::1]:9000", "[::1]:9000"],
  ["node.example.com:9000", "9000"],
  ["1\nExecStartPre=x:9000", "9000"],
])("placement.listen %j makes the socket listen on %s", (listen, expected) => {
  const placement = { coordinator_url: "https://hub.test", token: "token", listen };
  expect(valueIn(renderKit({ ...join, placement }, offer), "endpoint_listen")).toBe(expected);
});
