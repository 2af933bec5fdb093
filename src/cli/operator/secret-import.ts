import { dirname } from "node:path";
import { readFirst } from "../../bundle/folder.ts";
import { LIMITS } from "../../bundle/limits.ts";
import type { SecretEntry } from "../../bundle/manifest.ts";
import { entriesOf, parseSettings, SETTINGS_FILES } from "../../bundle/settings.ts";
import { Failure } from "../../core/failure.ts";
import { readSecretsFile } from "../../node/credentials/local-secrets.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { secretApi } from "../../protocol/routes/secrets.ts";
import { setCommand } from "../../protocol/secrets.ts";
import { print, redactor, table } from "../command.ts";
import { type OperatorFlags, withHub } from "./connect.ts";

export interface ImportFlags extends OperatorFlags {
  readonly env: string;
  readonly dir?: string;
}

/** Stores each value of a secrets file where the stack's tugd.yaml says that nodes will look for it. */
export async function importSecrets(file: string, flags: ImportFlags): Promise<void> {
  const given = await readSecretsFile(disk, file);
  const entries = await entriesIn(flags.dir ?? dirname(file));
  const present = entries.filter((entry) => given.names.includes(entry.var));
  if (present.length === 0) {
    throw new Failure("INPUT_INVALID", `${file} has none of the variables under \`secrets\` in tugd.yaml.`, {
      remedy: "Name them there, or give the right stack's folder with --dir.",
    });
  }
  const values = present.map((entry) => ({ ...entry, value: given.secretOf(entry.var).reveal() }));
  redactor.add(...values.map(({ value }) => value));
  refuseClash(values);

  const body = { values: values.map(({ path, key, value }) => ({ path, key, value })) };
  const result = await withHub(flags, (hub) => hub.call(secretApi.import, { params: { env: flags.env }, body }));
  const unnamed = given.names.filter((name) => !entries.some((entry) => entry.var === name));
  const absent = entries.filter((entry) => !present.includes(entry));
  const rows = result.secrets.map(({ path, changed, version, used_by }) => [
    path,
    changed.join(", ") || "(unchanged)",
    String(version),
    used_by.join(", ") || "-",
  ]);
  const lines = [
    table(["PATH", "KEYS SET", "VERSION", "USED BY"], rows),
    ...(unnamed.length > 0 ? [`Not stored, since tugd.yaml does not name them: ${unnamed.join(", ")}.`] : []),
    ...(absent.length > 0 ? [`${file} has no value for these. If they are not set yet:`] : []),
    ...absent.map((entry) => `  ${setCommand(entry, flags.env)}`),
  ];
  print(flags, { ...result, not_named: unnamed, not_given: absent.map((entry) => entry.var) }, lines.join("\n"));
}

async function entriesIn(dir: string): Promise<SecretEntry[]> {
  const settings = await readFirst(disk, dir, SETTINGS_FILES, LIMITS.settingsBytes);
  if (settings) return entriesOf(parseSettings(settings.content, settings.file).secrets);
  throw new Failure("INPUT_INVALID", `${dir} has no tugd.yaml, which says where each value belongs.`, {
    remedy: "Give the stack's folder with --dir.",
  });
}

function refuseClash(values: readonly (SecretEntry & { readonly value: string })[]): void {
  for (const one of values) {
    const other = values.find(({ path, key, value }) => path === one.path && key === one.key && value !== one.value);
    if (!other) continue;
    const fact = `${one.var} and ${other.var} have different values, and both are the key ${one.key} of ${one.path}.`;
    throw new Failure("INPUT_INVALID", fact, { remedy: "Give one of them another path or key in tugd.yaml." });
  }
}
