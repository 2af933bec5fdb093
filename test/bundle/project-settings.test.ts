import { join } from "node:path";
import { expect, test } from "vitest";
import { parseEnvFile } from "../../src/bundle/env-template.ts";
import { envValues } from "../../src/bundle/interpolation.ts";
import { varDefaults } from "../../src/bundle/pack.ts";
import { readStackFolder } from "../../src/bundle/stack-folder.ts";
import { systemDisk } from "../../src/platform/disk.ts";
import { tempDir } from "../lab/index.ts";
import { COMPOSE, failureOf } from "./archives.ts";

function read(files, options = {}) {
  const all = Object.entries({ "compose.yaml": COMPOSE, ...files }).map(([path, text]) => [`site/${path}`, text]);
  return readStackFolder(systemDisk, join(tempDir(Object.fromEntries(all)), "site"), options);
}

test.each([
  [{ ".env": "COMPOSE_PROJECT_NAME=shop", "compose.yaml": `name: web\n${COMPOSE}` }, { stack: "shop" }, "web"],
  [
    { ".env": "\ufeffE=prod\r\nexport COMPOSE_PROJECT_NAME='x' \r\nCOMPOSE_PROJECT_NAME=\"a-${E}\" # c\r\n" },
    { stack: "a-prod" },
    "site",
  ],
  [{ ".env": "COMPOSE_PROJECT_NAME=" }, { stack: "site" }, undefined],
  [{ ".env": "COMPOSE_PROJECT_NAME=site" }, { stack: "site" }, undefined],
  [{ ".env": "COMPOSE_PROFILES=a, b," }, { profiles: ["a", "b"] }, undefined],
  [
    { ".env": "COMPOSE_FILE=./compose.yaml:b.yml", "b.yml": "name: web" },
    { stack: "web", compose_files: ["compose.yaml", "b.yml"] },
    "site",
  ],
  [
    { ".env": "COMPOSE_PATH_SEPARATOR=;\nCOMPOSE_FILE=compose.yaml;b.yml", "b.yml": "" },
    { compose_files: ["compose.yaml", "b.yml"] },
    undefined,
  ],
  [
    { ".env": "COMPOSE_FILE=up/a.yml", "up/a.yml": COMPOSE, "up/.env": "COMPOSE_PROFILES=p" },
    { stack: "up", profiles: ["p"] },
    "site",
  ],
  [
    {
      ".env": "COMPOSE_PROJECT_NAME=A.B\nCOMPOSE_PROFILES=a\nCOMPOSE_FILE=x.yml",
      "tugd.yaml": "stack: own\nprofiles: []\ncompose_files: [compose.yaml]",
    },
    { stack: "own", profiles: [], compose_files: ["compose.yaml"] },
    undefined,
  ],
])("%j makes the project that Compose would", async (files, manifest, formerName) => {
  expect(await read(files)).toMatchObject({ manifest, formerName });
});

test("--var wins over .env, as the shell's variables do", async () => {
  const { manifest } = await read({ ".env": "COMPOSE_PROFILES=a" }, { values: { COMPOSE_PROFILES: "b" } });
  expect(manifest.profiles).toEqual(["b"]);
});

test.each([
  [{ ".env": "COMPOSE_PROJECT_NAME=My.Shop" }, /not a valid project name/],
  [{ ".env": "COMPOSE_FILE=compose.yaml:" }, /empty name/],
  [{ ".env": "COMPOSE_PROFILES=${MODE:-a}", "tugd.yaml": "vars: [MODE]" }, /known when .* `profiles:`/],
])("%j is refused", async (files, words) => {
  expect(String(await failureOf(read(files)))).toMatch(words);
});

test.each([
  ["$A-${A}$$A $ ${NO}", "1-1$A $ "],
  ["${E:-d}${E-d}${NO-${NO:-${A}}}!", "d1!"],
  ["${A:+y}${E:+n}${E+y}${A:?}", "yy1"],
  ['"a\\n\\$A\\"$A"', 'a\n$A"1'],
  ["'$A\\'\\n'", "$A'\\n"],
  ["${A:-$SECRET}", "1"],
  ["x${SECRET:-d}", null],
  ["${NO?}", null],
  ["${A", null],
])("the value %s is %j", (written, value) => {
  const assignments = parseEnvFile(`A=1\nE=\nX=${written}`, ".env");
  expect(envValues(assignments, new Map([["SECRET", null]])).get("X")).toBe(value);
});

test.each([
  [{ ".env": "COMPOSE_PROJECT_NAME=a\nCOMPOSE_PROFILES=b\nDOCKER_TAG=1" }, undefined],
  [{ ".env": "COMPOSE_PORT_HTTP=1" }, ["all-variables"]],
  [
    { ".env": "COMPOSE_PROFILES=b", "compose.yaml": "services: {a: {environment: {COMPOSE_PROFILES: }}}" },
    ["all-variables"],
  ],
  [{ "tugd.yaml": "vars: [DOCKER_TAG]" }, ["all-variables"]],
  [{ "tugd.yaml": "verify: [{service: a}]\nwatch_s: 0" }, ["verify", "watch_s"]],
  [{ "tugd.yaml": "verify: []" }, undefined],
  [
    { "tugd.yaml": "vars: [A]", "compose.yaml": "services: {a: {env_file: [{path: .env, format: raw}]}}" },
    ["all-variables"],
  ],
])("%j asks %j of an agent", async (files, requires) => {
  expect((await read(files)).manifest.requires).toEqual(requires);
});

test("each var's default is told, but not one that looks like a secret", async () => {
  const folder = await read(
    {
      "compose.yaml": "services: {a: {image: 'x:${C:-1.2}', hostname: $D, command: echo $$E}}",
      ".env": "A='two words'\nB=old\nURL=http://${A}/\nAPI_TOKEN=hunter2hunter2",
      "tugd.yaml": "vars: [A, B, C, D, E, URL, API_TOKEN]",
    },
    { values: { B: "new" } },
  );
  expect(Object.fromEntries(varDefaults(folder))).toEqual({
    A: 'it is "two words" from .env',
    B: 'it is "new" from --var',
    C: 'it is "1.2" from the default in the Compose file',
    D: "nodes will refuse the stack",
    E: "it stays unset",
    URL: 'it is "http://${A}/" from .env',
    API_TOKEN: "it is the value from .env",
  });
});
