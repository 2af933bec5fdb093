import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import type { Command } from "commander";
import { SECRETS_FILE } from "../../bundle/select-files.ts";
import { errnoOf, Failure } from "../../core/failure.ts";
import { readSecretsFile } from "../../node/credentials/local-secrets.ts";
import { systemDisk } from "../../platform/disk.ts";

export function define(command: Command): void {
  command
    .argument("<program>", "what to run, with each secret as a variable of its environment")
    .argument("[args...]")
    .option("--secrets-file <json>", "a JSON object of variable to value", SECRETS_FILE)
    .passThroughOptions()
    .addHelpText("after", "\nExample:\n  tugd with-secrets docker compose up -d")
    .action(withSecrets);
}

async function withSecrets(program: string, args: string[], flags: { readonly secretsFile: string }): Promise<void> {
  if (!(await systemDisk.stat(flags.secretsFile))) {
    throw new Failure("INPUT_INVALID", `There is no ${flags.secretsFile} here.`, {
      remedy: "Run this in the folder where `tugd init` wrote it, or give --secrets-file.",
    });
  }
  const { names, secretOf } = await readSecretsFile(systemDisk, flags.secretsFile);
  const secrets = Object.fromEntries(names.map((name) => [name, secretOf(name).reveal()]));
  // Node would refuse it with an error that quotes the value.
  const unfit = names.find((name) => `${name}${secrets[name]}`.includes("\0"));
  if (unfit !== undefined) {
    const fact = `${JSON.stringify(unfit)} in ${flags.secretsFile} holds a NUL, which no variable can.`;
    throw new Failure("INPUT_INVALID", fact, { remedy: "Remove it." });
  }
  const child = spawn(program, args, { stdio: "inherit", env: { ...process.env, ...secrets } });
  // The terminal sends Ctrl-C to the program too, and Compose takes a second one for "kill".
  process.on("SIGINT", () => undefined).on("SIGTERM", () => child.kill("SIGTERM"));
  const [code, signal] = await once(child, "exit").catch((error: unknown) => {
    throw new Failure("USAGE", `${program} cannot be started (${errnoOf(error)}).`, { remedy: "Check its name." });
  });
  process.exitCode = code ?? 128 + constants.signals[signal as NodeJS.Signals];
}
