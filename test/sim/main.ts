// The process that simulates: it takes seeds as arguments, and prints one line of JSON for each.
// Thousands of runs parse with the same schemas, so compiling them pays. It must come before any is made.
import "zod/compile";
import { writeSync } from "node:fs";
import { parseArgs } from "node:util";
import { enterWorld } from "./kernel/platform.ts";
import { World } from "./kernel/world.ts";
import { simulate } from "./simulate.ts";
import { packAll } from "./stacks.ts";

const { values, positionals } = parseArgs({
  options: { trace: { type: "boolean" }, steering: { type: "string", default: "{}" } },
  allowPositionals: true,
});

async function main() {
  if (!values.trace) Error.stackTraceLimit = 0;
  let world = new World(0);
  enterWorld(world);
  await world.scheduler.drive(packAll(world));
  // It would end a real agent or hub.
  process.on("unhandledRejection", (error: Error) => world.violate("named failures", `Unhandled: ${error.stack}`));
  const print = values.trace ? (line: string) => void process.stderr.write(`${line}\n`) : undefined;
  for (const seed of positionals.map(Number)) {
    world = new World(seed, print, JSON.parse(values.steering));
    enterWorld(world);
    process.stdout.write(`${JSON.stringify({ seed, ...(await simulate(world)) })}\n`);
  }
}

main().catch((error) => {
  writeSync(2, `${error.stack}\n`);
  process.exit(1);
});
