import { chmodSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { composeProgram } from "../../src/clients/compose-program.ts";
import { tempDir } from "../lab/index.ts";

const program = (name: string, version: string) =>
  `#!/bin/sh\ncase "$*" in *"version --short") echo ${version} ;; *) echo ${name} ;; esac\n`;

/** A `docker` and a plugin that tell their versions, and otherwise which of them was run. */
function installed(dockerSays: string, pluginSays: string) {
  const files = {
    "bin/docker": program("docker", dockerSays),
    "config/cli-plugins/docker-compose": program("plugin", pluginSays),
  };
  const dir = tempDir(files);
  for (const path of Object.keys(files)) chmodSync(join(dir, path), 0o755);
  const compose = composeProgram(undefined, { PATH: join(dir, "bin"), DOCKER_CONFIG: join(dir, "config") });
  const whoRuns = async (verb: string, reach: "files" | "engine") =>
    (await compose.run({ project: "app", args: [verb], reach, timeoutMs: 120_000 })).stdout;
  return { dir, whoRuns };
}

test("the plugin reads projects by itself, and builds go through docker", async () => {
  const { whoRuns } = installed("2.30.1", "v2.30.1");
  expect([await whoRuns("config", "files"), await whoRuns("build", "engine")]).toEqual(["plugin", "docker"]);
});

test("a plugin other than the one that docker runs is not used", async () => {
  expect(await installed("2.30.1", "2.26.0").whoRuns("config", "files")).toBe("docker");
});

test("a plugin that an upgrade has moved is left to docker to find", async () => {
  const { dir, whoRuns } = installed("2.30.1", "2.30.1");
  expect(await whoRuns("config", "files")).toBe("plugin");
  rmSync(join(dir, "config/cli-plugins/docker-compose"));
  expect(await whoRuns("config", "files")).toBe("docker");
});
