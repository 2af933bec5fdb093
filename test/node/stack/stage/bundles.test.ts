import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openBundle } from "../../../../src/bundle/unpack.ts";
import { obtainBundle } from "../../../../src/node/stack/prepare/stage/bundles.ts";
import { stackPaths } from "../../../../src/node/stack/state/paths.ts";
import { parseConfig } from "../../../../src/platform/config.ts";
import { systemDisk } from "../../../../src/platform/disk.ts";
import { bundleOf, COMPOSE } from "../../../bundle/archives.ts";
import { tempDir, writeFiles } from "../../../lab/index.ts";

test("a damaged copy of a bundle is mended, and its sound files are there at every moment", async () => {
  const folder = tempDir({ "compose.yaml": COMPOSE, "data/settings": "first", "conf/a": "a", plain: "plain" });
  const { sha, file } = await bundleOf(folder, { stack: "shop" });
  const paths = stackPaths(tempDir(), "shop");
  const obtain = (disk) => {
    const stack = { name: "shop", paths, node: { disk, config: parseConfig("{}", "agent.yaml") } };
    return obtainBundle(stack, { sha, fetch: async () => systemDisk.stream(file) }, new AbortController().signal);
  };
  await systemDisk.makeFolder(paths.staging);
  const { dir } = await obtain(systemDisk);
  writeFileSync(join(dir, "compose.yaml"), "");
  for (const name of ["conf", "plain"]) rmSync(join(dir, name), { recursive: true });
  writeFiles(dir, { conf: "a file for a folder", "plain/x": "a folder for a file", "data/stray": "" });

  const seen = [];
  const watched =
    (change) =>
    async (...args) => {
      await change(...args);
      seen.push(readFileSync(join(dir, "data/settings"), "utf8"));
    };
  await obtain({ ...systemDisk, remove: watched(systemDisk.remove), rename: watched(systemDisk.rename) });
  expect(new Set(seen)).toEqual(new Set(["first"]));
  await expect(openBundle(systemDisk, { sha, dir })).resolves.toMatchObject({ sha });
});
