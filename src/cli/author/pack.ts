import type { Command } from "commander";
import { packFolder } from "../../bundle/pack.ts";
import { BUNDLE_SUFFIX } from "../../bundle/select-files.ts";
import { commandLog, print, runnable } from "../command.ts";
import { type PackFlags, packOptions, withPackFlags } from "./pack-flags.ts";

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
