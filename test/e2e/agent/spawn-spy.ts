import { readFileSync } from "node:fs";
import { join } from "node:path";
import { tempDir } from "../../lab/index.ts";

const SPY = `const { prototype } = require("node:child_process").ChildProcess;
const { spawn } = prototype;
prototype.spawn = function (options) {
  require("node:fs").appendFileSync(__dirname + "/spawned", JSON.stringify([options.args, options.envPairs]) + "\\n");
  return spawn.call(this, options);
};`;

/** Notes the arguments and environment of every program that a tugd with this `env` starts, however briefly it runs. */
export function spawnSpy() {
  const dir = tempDir({ "spy.cjs": SPY, spawned: "" });
  const text = () => readFileSync(join(dir, "spawned"), "utf8");
  return {
    env: { NODE_OPTIONS: `--require ${join(dir, "spy.cjs")}` },
    text,
    programs: () => [
      ...new Set(
        text()
          .trim()
          .split("\n")
          .map((line) => JSON.parse(line)[0][0]),
      ),
    ],
  };
}
