import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { Command } from "commander";
import { type Packed, packFolder } from "../../bundle/pack.ts";
import { undiciHttp } from "../../clients/http-undici.ts";
import { applyStack } from "../../release/by-hand.ts";
import { fileSecrets } from "../../release/file-secrets.ts";
import type { Node } from "../../release/node.ts";
import type { Outcome, Target } from "../../release/orders.ts";
import { vaultSecrets } from "../../release/vault-secrets.ts";
import { type PackFlags, packOptions, withPackFlags } from "../author/pack-flags.ts";
import { runnable } from "../command.ts";
import { runByHand, type StackFlags } from "./by-hand.ts";
import { nodeOptions } from "./context.ts";

interface Flags extends StackFlags, PackFlags {
  readonly secretsFile?: string;
  readonly allowRollback?: boolean;
}

export function define(command: Command): void {
  runnable(
    nodeOptions(withPackFlags(command)),
    "tugd apply ./shop",
    "tugd apply ./shop --secrets-file ~/shop-secrets.json",
  )
    .option("--secrets-file <json>", "a JSON object of variable to value; without it, VAULT_ADDR and VAULT_TOKEN")
    .option("--allow-rollback", "apply a bundle again although a newer one came after it")
    .action((dir: string, flags: Flags) =>
      runByHand(flags, async ({ node }, signal) => {
        const workDir = await mkdtemp(join(resolve(tmpdir()), "tugd-apply-"));
        try {
          // A secrets file or state folder inside the stack's folder must not travel in its bundle.
          const exclude = [flags.secretsFile ?? [], node.stateDir].flat();
          const packed = await packFolder(dir, {
            ...packOptions(flags),
            exclude,
            outFile: join(workDir, "bundle.tgz"),
          });
          for (const warning of packed.warnings) node.log.warn(warning);
          return await apply(node, packed, flags, signal);
        } finally {
          await node.disk.remove(workDir);
        }
      }),
    );
}

async function apply(node: Node, { sha, file, manifest }: Packed, flags: Flags, signal: AbortSignal): Promise<Outcome> {
  const target: Target = {
    sha,
    origin: "local",
    generation: null,
    allowRollback: flags.allowRollback ?? false,
    vars: {},
    fetch: () => Promise.resolve(node.disk.stream(file)),
  };
  const secrets =
    flags.secretsFile === undefined
      ? vaultSecrets(node, undiciHttp(), process.env, manifest.env_id)
      : await fileSecrets(node, flags.secretsFile);
  return applyStack(node, manifest.stack, target, secrets, signal);
}
