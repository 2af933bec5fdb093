import { chmodSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { unchangedServices } from "../../src/handoff/compose/find.ts";
import { readProjectFiles } from "../../src/handoff/compose/project-files.ts";
import { Project } from "../../src/node/stack/prepare/render/project.ts";
import { composeProgram } from "../../src/platform/compose/program.ts";
import { tempDir } from "../lab/index.ts";

const TEMPORARY = { code: "ENGINE_UNAVAILABLE", temporary: true };

function composeThat(script: string, version = "echo 2.30.1") {
  const dir = tempDir({ "docker-compose": `#!/bin/sh\ncase "$*" in version*) ${version} ;; *) ${script} ;; esac\n` });
  chmodSync(join(dir, "docker-compose"), 0o755);
  return composeProgram(undefined, { PATH: dir, DOCKER_CONFIG: dir });
}

function config(compose) {
  const bundle = { files: [{ path: "compose.yaml" }], manifest: { compose_files: [], profiles: [] } };
  return new Project({ compose }, { bundle, stack: "shop", workDir: tempDir({ "project/compose.yaml": "" }) }).config(
    [],
  );
}

test.each([
  ["times out", () => ({ run: async () => ({ ok: false, timedOut: true, stdout: "", stderr: "" }) })],
  ["is killed", () => composeThat("kill -9 $$")],
  ["is killed under a wrapper", () => composeThat("exit 137")],
])("a `compose config` that %s says nothing about the stack, in a deploy or an adoption", async (_, make) => {
  const stack = { name: "shop", node: { compose: make() } };
  const labels = {
    "com.docker.compose.project.working_dir": "/srv/shop",
    "com.docker.compose.project.config_files": "compose.yaml",
  };
  await expect(config(stack.node.compose)).rejects.toMatchObject(TEMPORARY);
  await expect(readProjectFiles(stack, [{ labels }])).rejects.toMatchObject(TEMPORARY);
  await expect(unchangedServices(stack, { name: "shop", services: {} }, [])).rejects.toMatchObject(TEMPORARY);
});

test("a `compose config` that rejects the stack gives its reason", async () => {
  expect(await config(composeThat("echo bad >&2; exit 15"))).toMatchObject({ ok: false, stderr: "bad" });
});

test("a Compose that is killed while it tells its version is not called missing", async () => {
  await expect(composeThat("true", "kill -9 $$").version()).rejects.toMatchObject(TEMPORARY);
});
