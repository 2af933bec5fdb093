import { syncBuiltinESMExports } from "node:module";
import os from "node:os";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { normaliseModel } from "../../src/node/stack/prepare/render/normalise.ts";
import { composeProgram } from "../../src/platform/compose/program.ts";
import { nodePaths } from "../../src/platform/config.ts";

// As for a uid with no entry in the passwd file.
beforeEach(() => {
  const userInfo = () => {
    throw Object.assign(new Error("uv_os_get_passwd returned ENOENT"), { code: "ERR_SYSTEM_ERROR" });
  };
  vi.spyOn(os, "userInfo").mockImplementation(userInfo);
  vi.spyOn(os, "homedir").mockImplementation(() => process.env.HOME ?? userInfo());
  syncBuiltinESMExports();
});

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
  syncBuiltinESMExports();
});

async function sourceOfHomeMount() {
  const project = { baseDir: "/project", inner: () => "~/rows" };
  const volumes = [{ type: "bind", source: "/project/~/rows", target: "/rows" }];
  const { services } = await normaliseModel(project, [], { name: "shop", services: { db: { volumes } } });
  return services.db.volumes[0].source;
}

test("for a user with no passwd entry, `~` in a mount is HOME", async () => {
  vi.stubEnv("HOME", "/home/ci");
  expect(await sourceOfHomeMount()).toBe("/home/ci/rows");
});

test("with no HOME either, such a mount is refused by name", async () => {
  vi.stubEnv("HOME", undefined);
  await expect(sourceOfHomeMount()).rejects.toMatchObject({
    code: "ENV_INCOMPLETE",
    message: expect.stringContaining("`~`"),
  });
});

test("a user with no home folder needs none once the paths are given", () => {
  vi.stubEnv("HOME", undefined);
  vi.spyOn(process, "getuid").mockReturnValue(12345);
  expect(nodePaths({ config: "/a.yaml", stateDir: "/b" }, {})).toEqual({ configFile: "/a.yaml", stateDir: "/b" });
  expect(() => nodePaths({}, {})).toThrow(expect.objectContaining({ code: "CONFIG_INVALID" }));
  expect(composeProgram(undefined, {}).dockerConfig).toBe("/.docker");
});
