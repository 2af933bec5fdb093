import type { Command } from "commander";
import { type PackOptions, packFolder } from "../../bundle/pack.ts";
import { BUNDLE_SUFFIX } from "../../bundle/select-files.ts";
import { commandLog, type JsonFlag, parsePairs, print, repeatable, runnable } from "../command.ts";

export function define(command: Command): void {
  runnable(withPackFlags(command), "tugd pack ./shop -o shop.tgz", "tugd pack ./shop --sign ~/release.key")
    .option("-o, --output <file>", `where to write the bundle (default: STACK${BUNDLE_SUFFIX})`)
    .action(async (dir: string, flags: PackFlags & { readonly output?: string }) => {
      const packed = await packFolder(dir, { ...packOptions(flags), outFile: flags.output });
      const { sha, file, warnings } = packed;
      const { stack } = packed.manifest;
      for (const warning of warnings) commandLog().warn(warning);
      const signed = flags.sign !== undefined;
      print(
        flags,
        { sha, stack, file, signed },
        `Packed ${stack} into ${file}${signed ? ", signed" : ""}.\nsha ${sha}`,
      );
    });
}

export interface PackFlags extends JsonFlag {
  readonly stack?: string;
  readonly var?: readonly string[];
  readonly sign?: string;
}

/** The folder, and the options that decide what its bundle holds. */
export function withPackFlags(command: Command, defaultDir?: string): Command {
  return command
    .argument(defaultDir ? "[dir]" : "<dir>", "the stack's folder", defaultDir)
    .option("--stack <name>", "the stack's name, instead of the one that the folder gives")
    .option("--var <K=V>", "write a variable's value into the bundle (repeatable)", repeatable)
    .option("--sign <keyfile>", "sign the bundle with a key from `tugd keygen`");
}

export function packOptions(flags: PackFlags): Omit<PackOptions, "outFile"> {
  return { stack: flags.stack, values: parsePairs(flags.var), signingKey: flags.sign };
}
