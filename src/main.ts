import { realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

interface Entry {
  main(args: readonly string[]): Promise<void>;
}

const args = process.argv.slice(2);
const asked = args[0] === "help" ? args[1] : args[0];
const bundle = join(dirname(realpathSync(__filename)), asked === "hub" ? "hub.cjs" : "agent.cjs");

void (createRequire(bundle)(bundle) as Entry).main(args);
