// Bundles the launcher, the agent and the hub into dist/. They are CommonJS because V8 can cache only that.
import { chmod, writeFile } from "node:fs/promises";
import { browserBuilds, bundleForBrowser } from "./browser-bundle.mjs";
import { installDependencies, projectDir as root } from "./checkout.mjs";
import { copyright } from "./copyright.mjs";
import { writeJsonSchemas } from "./json-schemas.mjs";
import { deferZod, loadLess, loopOnly, shakeZod } from "./quick-start.mjs";
import { copySqliteBinaries, sqliteEntry, useShippedSqlite } from "./sqlite-driver.mjs";

installDependencies();
const { build } = await import("esbuild");

// Each in a file of its own, so that only a process that uses it reads it. Nodes get none that is named for the hub.
// acme-client must be apart: its @peculiar/x509 and ours would share a registry, and both fail.
const APART = { mail: "nodemailer", "hub-acme": "acme-client" };
const keepApart = {
  name: "keep-apart",
  setup(bundler) {
    for (const [file, library] of Object.entries(APART)) {
      bundler.onResolve({ filter: new RegExp(`^${library}$`) }, () => ({ path: `./${file}.cjs`, external: true }));
    }
  },
};

const shared = {
  absWorkingDir: root,
  bundle: true,
  platform: "node",
  target: "node20.19",
  format: "cjs",
  outdir: "dist",
  outExtension: { ".js": ".cjs" },
  external: ["pg-native"],
  loader: { ".sh": "text" },
  plugins: [bundleForBrowser, useShippedSqlite, keepApart, shakeZod],
  // Every start reads its whole bundle. Names are kept, for profiles and for traces under TUGD_DEBUG.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 500,
  // In files of their own: one accented name would double the memory that the source takes.
  legalComments: "linked",
  // The launcher runs the bundles as scripts, which have no import().
  supported: { "dynamic-import": false },
  metafile: true,
  logLevel: "warning",
};

const agentPlugins = [...shared.plugins, deferZod, loadLess];

const results = await Promise.all([
  build({ ...shared, entryPoints: { tugd: "src/main.ts" }, banner: { js: "#!/usr/bin/env node" } }),
  build({ ...shared, entryPoints: { agent: "src/cli/agent-entry.ts" }, plugins: agentPlugins }),
  build({ ...shared, entryPoints: { loop: "src/cli/agent-entry.ts" }, plugins: [...agentPlugins, loopOnly] }),
  build({ ...shared, entryPoints: { hub: "src/cli/hub-entry.ts" } }),
  build({ ...shared, entryPoints: sqliteEntry }),
  build({ ...shared, entryPoints: APART, plugins: [] }),
]);
copySqliteBinaries();
await writeJsonSchemas(root, build);
await writeFile(`${root}dist/copyright`, copyright(root, [...results, ...browserBuilds]));
await chmod(`${root}dist/tugd.cjs`, 0o755);
