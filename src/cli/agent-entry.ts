import type { Command } from "commander";
import { z } from "zod";
import { skipWasmOptimising } from "../platform/v8-tuning.ts";
import { commandGroups, OTHER_NAMES } from "./commands.ts";
import { createProgram, runProgram } from "./run.ts";
import { markUntypicalRun } from "./typical-run.ts";
import { usage } from "./usage.ts";

export { wasTypicalRun } from "./typical-run.ts";

/** The program with every command listed, and those that `wanted` picks loaded. */
export async function buildProgram(wanted: (name: string) => boolean): Promise<Command> {
  const program = createProgram();
  for (const [heading, commands] of Object.entries(commandGroups)) {
    for (const [name, { summary, load }] of Object.entries(commands)) {
      const command = program.command(name).description(summary).helpGroup(heading);
      if (wanted(name)) (await load()).define(command);
    }
  }
  program.command("hub").description("Run and look after the hub").helpGroup("For an operator:");
  return program;
}

export function main(args: readonly string[]): Promise<void> {
  // Compiling a schema pays off only after hundreds of uses.
  z.config({ jitless: true });
  skipWasmOptimising();
  // By then nothing is left to do but to take the heap apart.
  process.once("beforeExit", () => process.exit());
  const asked = args[0] === "help" ? args[1] : args[0];
  return runProgram(async () => {
    const meant = OTHER_NAMES.get(asked ?? "");
    if (!meant) return buildProgram((name) => name === asked);
    markUntypicalRun();
    throw usage(`There is no command ${asked}.`, `Did you mean \`tugd ${meant}\`?`);
  }, args);
}
