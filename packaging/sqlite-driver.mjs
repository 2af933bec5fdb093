// The hub's SQLite driver is native. It ships in dist/ with its binaries, so that installing tugd runs no script.
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { projectDir } from "./checkout.mjs";

const driver = "@photostructure/sqlite";

/** The driver looks for `prebuilds` beside the folder that its code is in. */
export const sqliteEntry = { "sqlite/lib/index": `./node_modules/${driver}/dist/index.cjs` };

export const useShippedSqlite = {
  name: "shipped-sqlite",
  setup(build) {
    build.onResolve({ filter: /^@photostructure\/sqlite$/ }, () => ({
      path: "./sqlite/lib/index.cjs",
      external: true,
    }));
  },
};

export function copySqliteBinaries() {
  const target = join(projectDir, "dist/sqlite/prebuilds");
  // Writing over a binary would crash a hub that has it loaded.
  rmSync(target, { recursive: true, force: true });
  for (const platform of new Set(["linux-x64", "linux-arm64", `${process.platform}-${process.arch}`])) {
    cpSync(join(projectDir, "node_modules", driver, "prebuilds", platform), join(target, platform), {
      recursive: true,
    });
  }
}
