import { join } from "node:path";
import { expect, test } from "vitest";
import { parseEnvFile } from "../../src/bundle/env-template.ts";
import { envValues } from "../../src/bundle/interpolation.ts";
import { readStackFolder } from "../../src/bundle/stack-folder.ts";
import { systemDisk } from "../../src/system/disk.ts";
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
