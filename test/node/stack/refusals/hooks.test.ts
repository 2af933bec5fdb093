// The specification lets a `pre_start` hook be a whole container, and has top-level jobs. No Compose in the lab does yet.
import { expect, test } from "vitest";
import { privilegesOf } from "../../../../src/node/stack/prepare/refusals/privileges.ts";
import { referencesOf } from "../../../../src/node/stack/prepare/render/references.ts";

const refused = (hook) =>
  privilegesOf({ name: "shop", services: { app: { pre_start: [hook] } } }, () => true).map(({ where }) => where);

test.each([
  ["pid", "host"],
  ["cap_add", ["SYS_ADMIN"]],
  ["volumes", [{ type: "bind", source: "/etc", target: "/x" }]],
  ["from_a_later_compose", true],
])("a hook's %s reaches the host", (key, value) => {
  expect(refused({ command: ["true"], [key]: value })).toEqual([`services.app.pre_start.${key}`]);
});

test("a plain hook does not", () => {
  expect(refused({ image: "x", command: ["true"], user: "root", per_replica: true, privileged: false })).toEqual([]);
});

test("the files of hooks and jobs are found before Compose opens them", () => {
  const document = { services: { app: { pre_start: [{ env_file: "../a" }] } }, jobs: { j: { label_file: "../b" } } };
  expect(referencesOf(document)).toEqual([
    { where: "services.app.pre_start.env_file", text: "../a", use: "env" },
    { where: "jobs.j.label_file", text: "../b", use: "env" },
  ]);
});
