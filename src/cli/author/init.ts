import { join } from "node:path";
import type { Command } from "commander";
import {
  dropFromTemplate,
  firstSettings,
  refuseUndecodable,
  rewrite,
  saveSecrets,
  storeCommand,
  withSecrets,
} from "../../bundle/init.ts";
import { likelySecrets } from "../../bundle/likely-secrets.ts";
import { LIMITS } from "../../bundle/limits.ts";
import type { Manifest } from "../../bundle/manifest.ts";
import { SECRETS_FILE } from "../../bundle/select-files.ts";
import { SETTINGS_FILES } from "../../bundle/settings.ts";
import { readFirst, readStackFolder } from "../../bundle/stack-folder.ts";
import { Failure } from "../../core/failure.ts";
import { decodeText } from "../../core/text.ts";
import { systemDisk as disk } from "../../system/disk.ts";
import { ask, type JsonFlag, print, runnable } from "../command.ts";

interface Flags extends JsonFlag {
  readonly stack?: string;
  readonly yes?: boolean;
}

export function define(command: Command): void {
  runnable(command, "tugd init", "tugd init ./shop --yes")
    .argument("[dir]", "the Compose project's folder", ".")
    .option("--stack <name>", "the stack's name, instead of the one that Compose would use")
    .option("-y, --yes", "move likely secrets out of .env without asking")
    .action(init);
}

async function init(dir: string, flags: Flags): Promise<void> {
  const folder = await readStackFolder(disk, dir, { stack: flags.stack });
  const { stack } = folder.manifest;
  const existing = await readFirst(disk, folder.root, SETTINGS_FILES, LIMITS.settingsBytes);
  const file = join(dir, existing?.file ?? "tugd.yaml");
  const envFile = folder.template?.file;
  const { values, byHand } = likelySecrets(folder.template?.assignments ?? []);
  const names = [...values.keys()];
  const question = `These in ${envFile} look like secrets: ${names.join(", ")}. Move them out?`;
  const move = names.length > 0 && (flags.yes || (process.stdin.isTTY && (await ask(question))));
  if (existing && !move) {
    throw new Failure("INPUT_INVALID", `${file} already exists.`, {
      remedy: names.length > 0 ? `Edit it, or add --yes to move ${names.join(", ")} into it.` : "Edit it instead.",
    });
  }

  const settings = existing ? decodeText(existing.content) : firstSettings(folder);
  if (move) {
    await refuseUndecodable(disk, folder);
    await saveSecrets(disk, folder.root, values);
  }
  await rewrite(disk, file, move ? withSecrets(settings, stack, names) : settings);
  if (move) await dropFromTemplate(disk, folder, names);

  const [moved, left] = move ? [names, byHand] : [[], [...names, ...byHand]];
  const advice =
    move || names.length === 0 ? "Name them under `secrets` by hand." : "`tugd init --yes` moves them out.";
  const lines = [
    `Wrote ${file} for the stack ${stack}.`,
    ...(move ? movedLines(folder.manifest, moved, join(dir, SECRETS_FILE)) : []),
    ...(left.length > 0
      ? [`These look like secrets and would travel in the bundle: ${left.join(", ")}. ${advice}`]
      : []),
    `Next: tugd check ${dir}`,
  ];
  print(flags, { file, stack, moved, likely_secrets: left }, lines.join("\n"));
}

function movedLines(manifest: Manifest, names: readonly string[], secretsFile: string): string[] {
  return [
    `Moved ${names.join(", ")} to ${secretsFile}, which is never packed and which Git now ignores.`,
    "Give that file to `tugd apply --secrets-file`, or put each value in a hub's vault, on stdin:",
    ...names.map((name) => `  ${storeCommand(manifest, name)}`),
  ];
}
