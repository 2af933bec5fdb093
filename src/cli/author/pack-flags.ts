import type { Command } from "commander";
import type { PackOptions } from "../../bundle/pack.ts";
import { type JsonFlag, parsePairs, repeatable } from "../command.ts";

export interface PackFlags extends JsonFlag {
  readonly stack?: string;
  readonly var?: readonly string[];
  readonly sign?: string;
}

/** The folder, and the options that decide what its bundle holds. */
export function withPackFlags(command: Command): Command {
  return command
    .argument("<dir>", "the stack's folder")
    .option("--stack <name>", "the stack's name, instead of the one that the folder gives")
    .option("--var <K=V>", "write a variable's value into the bundle (repeatable)", repeatable)
    .option("--sign <keyfile>", "sign the bundle with a key from `tugd keygen`");
}

export function packOptions(flags: PackFlags): Omit<PackOptions, "outFile"> {
  return { stack: flags.stack, values: parsePairs(flags.var), signingKey: flags.sign };
}
