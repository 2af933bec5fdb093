import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { composeProgram } from "../../src/platform/compose/program.ts";
import { tempDir } from "../lab/index.ts";

const program = (name: string, version: string) =>
  `#!/bin/sh\ncase "$*" in *"version --short") echo ${version} ;; *) echo ${name} ;; esac\n`;

/** A `docker` and a plugin that tell their versions, and otherwise which of them was run. */
function installed(dockerSays: string, pluginSays: string, configured?: string) {
  const files = {
    "bin/docker": program("docker", dockerSays),
    "bin/my-compose": program("mine", "2.31.0"),
    "bin/old-compose": program("old", "2.20.0"),
    "config/cli-plugins/docker-compose": program("plugin", pluginSays),
  };
  const dir = tempDir(files);
  for (const path of Object.keys(files)) chmodSync(join(dir, path), 0o755);
  const compose = composeProgram(configured, { PATH: join(dir, "bin"), DOCKER_CONFIG: join(dir, "config") });
  const whoRuns = async (verb: string, reach: "files" | "engine") =>
    (await compose.run({ project: "app", args: [verb], reach, timeoutMs: 120_000 })).stdout;
  return { dir, compose, whoRuns };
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

test("`compose_command` wins over a Compose that would do, also when it ends in `compose`", async () => {
  for (const command of ["my-compose", "my-compose compose"]) {
    const { compose, whoRuns } = installed("2.31.0", "2.31.0", command);
    expect([await whoRuns("config", "files"), await whoRuns("build", "engine")]).toEqual(["mine", "mine"]);
    expect(await compose.version()).toBe("2.31.0");
  }
});

test.each([
  ["absent-compose", '"absent-compose" was not found'],
  ["old-compose", "is Compose 2.20.0, which is too old"],
])("the `compose_command` %s is named, and no other Compose runs in its place", async (command, words) => {
  await expect(installed("2.31.0", "2.31.0", command).compose.version()).rejects.toThrow(words);
});

test("the version is asked once, and anew when the plugin is replaced; the stamp tells that with no process", async () => {
  const { dir, compose } = installed("", "2.26.1");
  const [plugin, calls] = [join(dir, "config/cli-plugins/docker-compose"), join(dir, "calls")];
  writeFileSync(join(dir, "bin/docker"), `#!/bin/sh\necho >> ${calls}\nexec ${plugin} "$@"\n`);
  const before = compose.stamp();
  expect([await compose.version(), await compose.version(), compose.stamp()]).toEqual(["2.26.1", "2.26.1", before]);

  writeFileSync(plugin, program("upgraded", "5.0.1"));
  expect(compose.stamp()).not.toBe(before);
  expect(readFileSync(calls, "utf8")).toBe("\n");
  expect(await compose.version()).toBe("5.0.1");
});
