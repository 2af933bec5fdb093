import { existsSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { loadCached } from "./platform/code-cache.ts";

interface Entry {
  main(args: readonly string[]): Promise<void>;
  wasTypicalRun(): boolean;
}

/** Every other command is in agent.cjs. */
const BUNDLES = new Map([
  ["hub", "hub.cjs"],
  ["tick", "loop.cjs"],
  ["agent", "loop.cjs"],
]);

const args = process.argv.slice(2);
const asked = (args[0] === "help" ? args[1] : args[0]) ?? "";
const bundle = join(dirname(realpathSync(__filename)), BUNDLES.get(asked) ?? "agent.cjs");
const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);

// An older Node would start, and fail in the middle of a deploy.
if (major * 1000 + minor < 20_019) {
  console.error(`error: ${process.execPath} is Node.js ${process.versions.node}.\nInstall Node.js 20.19 or later.`);
  process.exitCode = 78;
} else if (asked === "hub" && !existsSync(bundle)) {
  console.error(
    "error: This copy of tugd has only the agent.\nFor `tugd hub`, install the tarball, the .deb or the npm package.",
  );
  process.exitCode = 1;
} else {
  const loaded = loadCached(bundle, /^[a-z]{1,16}$/.test(asked) ? asked : "help", process.env);
  const entry = loaded.exports as Entry;
  process.once("exit", () => entry.wasTypicalRun() && loaded.keepBytecode());
  void entry.main(args);
}
