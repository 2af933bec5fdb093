import type { Command } from "commander";
import { generateSigningKey } from "../../bundle/signature.ts";
import { errnoOf, Failure } from "../../core/failure.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { type JsonFlag, print, runnable } from "../command.ts";

export function define(command: Command): void {
  runnable(command, "tugd keygen -o ~/release.key")
    .requiredOption("-o, --output <file>", "where to write the private key; never an existing file")
    .action(async (flags: JsonFlag & { readonly output: string }) => {
      const { output } = flags;
      const { keyFile, publicKey } = generateSigningKey();
      await disk.create(output, keyFile, 0o600).catch((error: unknown) => {
        if (errnoOf(error) !== "EEXIST") throw error;
        throw new Failure("INPUT_INVALID", `${output} already exists.`, { remedy: "Choose another name." });
      });
      await disk.sync(output);
      const advice = `Sign with \`--sign ${output}\`. To make a node require it, add to its agent.yaml:`;
      const text = `Wrote the private key to ${output}.\n${advice}\n\ntrusted_keys:\n  - ${publicKey}`;
      print(flags, { public_key: publicKey }, text);
    });
}
