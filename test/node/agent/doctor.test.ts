import { chmodSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkCompose } from "../../../src/node/agent/doctor/host-checks.ts";
import { composeProgram } from "../../../src/platform/compose/program.ts";
import { tempDir } from "../../lab/index.ts";

test.each([
  ["warn", "2.40.2", "v0.16.2 99dea6d"],
  ["warn", "5.0.1", "0.13.1+ds1 0.13.1+ds1-3"],
  ["warn", "2.40.3-desktop.1", "v0.9.1"],
  ["ok", "2.40.2", "v0.17.0 78c8c28"],
  ["ok", "5.0.1", "v1.0.0"],
  ["ok", "5.0.1", "unknown"],
  ["ok", "2.26.1-4", "0.13.1+ds1 0.13.1+ds1-3"],
])("doctor says %s of Compose %s with Buildx %s", async (status, composeSays, buildxSays) => {
  const files = {
    "docker-compose": `#!/bin/sh\necho ${composeSays}\n`,
    "cli-plugins/docker-buildx": `#!/bin/sh\necho github.com/docker/buildx ${buildxSays}\n`,
  };
  const dir = tempDir(files);
  for (const path of Object.keys(files)) chmodSync(join(dir, path), 0o755);
  const compose = composeProgram(undefined, { PATH: dir, DOCKER_CONFIG: dir });
  expect(await checkCompose({ compose })).toMatchObject({ status });
});
