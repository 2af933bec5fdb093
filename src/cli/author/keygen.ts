import { dirname } from "node:path";
import type { Command } from "commander";
import { generateSigningKey } from "../../bundle/signature.ts";
import { decodeText } from "../../core/decode.ts";
import { errnoOf, Failure } from "../../core/failure.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { type JsonFlag, print, runnable } from "../command.ts";
import { ownKeyFiles } from "../upgrade/keys.ts";
import { usage } from "../usage.ts";

export function define(command: Command): void {
  runnable(command, "tugd keygen                    # for upgrades", "tugd keygen -o ~/release.key   # for bundles")
    .option("-o, --output <file>", "where to write the private key; never an existing file (default: your upgrade key)")
    .action((flags: JsonFlag & { readonly output?: string }) =>
      flags.output === undefined ? forUpgrades(flags) : forBundles(flags, flags.output),
    );
}

async function writeKey(path: string, ifThere: string): Promise<string> {
  const { keyFile, publicKey } = generateSigningKey();
  await disk.create(path, keyFile, 0o600).catch((error: unknown) => {
    if (errnoOf(error) !== "EEXIST") throw error;
    throw new Failure("INPUT_INVALID", `${path} already exists.`, { remedy: ifThere });
  });
  await disk.sync(path);
  return publicKey;
}

async function forBundles(flags: JsonFlag, output: string): Promise<void> {
  const publicKey = await writeKey(output, "Choose another name.");
  const advice = `Sign with \`--sign ${output}\`. To make a node require it, add to its agent.yaml:`;
  const text = `Wrote the private key to ${output}.\n${advice}\n\ntrusted_keys:\n  - ${publicKey}`;
  print(flags, { public_key: publicKey }, text);
}

/** Never a key for bundles: CI jobs hold those, and this one is root on every node. */
async function forUpgrades(flags: JsonFlag): Promise<void> {
  const files = ownKeyFiles();
  if (!files) throw usage("This user has no home folder to keep a key in.", "Set HOME, or give -o FILE.");
  const { secret, shared } = files;
  await disk.makeFolder(dirname(secret));
  const publicKey = await writeKey(secret, "One is enough. For a key that signs bundles, add -o FILE.");
  // The keys of colleagues may be in it.
  const others = decodeText((await disk.read(shared)) ?? "").trim();
  await disk.write(shared, `${[others, publicKey].filter(Boolean).join("\n")}\n`, 0o644);
  const lines = [
    `Wrote the private key to ${secret}. Keep it off the hub, and keep a copy.`,
    `Each line from \`tugd node add\` now has its node trust this key for upgrades: ${publicKey}`,
    `Sign with \`tugd node upgrade FILE --sign ${secret}\`.`,
  ];
  print(flags, { public_key: publicKey, key_file: secret }, lines.join("\n"));
}
