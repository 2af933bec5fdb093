import { isUtf8 } from "node:buffer";
import { Writable } from "node:stream";
import { type Command, Option } from "commander";
import { decodeBytes } from "../../core/decode.ts";
import { formatAge } from "../../core/duration.ts";
import { Failure } from "../../core/failure.ts";
import { secretApi } from "../../protocol/routes/secrets.ts";
import type { SecretChange } from "../../protocol/secrets.ts";
import { confirm, confirmForGood, print, readStdin, redactor, table } from "../command.ts";
import { usage } from "../usage.ts";
import { type OperatorFlags, operatorCommand, withHub } from "./connect.ts";
import { type ImportFlags, importSecrets } from "./secret-import.ts";

interface EnvFlags extends OperatorFlags {
  readonly env: string;
}

interface SetFlags extends EnvFlags {
  readonly key: string;
  readonly raw?: boolean;
  readonly dryRun?: boolean;
}

interface DeleteFlags extends EnvFlags {
  readonly key?: string;
  readonly version?: string;
  readonly allVersions?: boolean;
  readonly yes?: boolean;
}

const PASTE_MS = 100;

export function define(command: Command): void {
  const example = "tugd secret set db --env prod --key password < password.txt";
  command.addHelpText("after", `\nExample:\n  ${example}`);
  const sub = (name: string, summary: string, ...examples: string[]): Command =>
    operatorCommand(command.command(name).description(summary), ...examples).requiredOption(
      "--env <env>",
      "the environment",
    );
  sub("set <path>", "Store a value, read from stdin, in a new version of a secret", example)
    .option("--key <key>", "the key to set; the secret keeps its others", "value")
    .option("--raw", "store the input exactly, a final newline too")
    .option("--dry-run", "show the stacks that use it and any refusal, and store nothing")
    .allowExcessArguments()
    .action(set);
  sub(
    "import <file>",
    "Store the values of a secrets file, as `tugd init` writes it, where tugd.yaml names them",
    "tugd secret import ./shop/tugd.secrets.json --env prod",
  )
    .option("--dir <folder>", "the stack's folder, if the file is not in it")
    .action((file: string, flags: ImportFlags) => importSecrets(file, flags));
  sub("list", "List secrets and the stacks that use them", "tugd secret list --env prod").action(list);
  sub("rollback <path>", "Undo a secret's last change, in a new version", "tugd secret rollback db --env prod")
    .option("--to <version>", "take the values of that version", parseVersion)
    .action(rollback);
  sub(
    "delete <path>",
    "Delete a secret's latest version, or what the options name",
    "tugd secret delete db --env prod --all-versions",
  )
    .addOption(new Option("--key <key>", "one key, in a new version").conflicts(["version", "allVersions"]))
    .addOption(new Option("--version <n>", "that version").conflicts("allVersions"))
    .option("--all-versions", "the whole secret, for good")
    .option("--yes", "do not ask")
    .action(remove);
  sub("undelete <path>", "Bring a secret's deleted latest version back", "tugd secret undelete db --env prod")
    .option("--version <n>", "that version", parseVersion)
    .action(undelete);
}

async function set(path: string, flags: SetFlags, { args }: Command): Promise<void> {
  if (args.length > 1) {
    throw usage(
      "The value cannot be an argument, where other users and the shell's history see it.",
      "Give it on stdin.",
    );
  }
  const result = await withHub(flags, async (hub) => {
    const value = process.stdin.isTTY && !flags.raw ? await askUnseen() : valueIn(await readStdin(), flags.raw);
    // A failed command before the pipe gives nothing, and that must not wipe a password.
    if (value === "" && !flags.raw) {
      throw new Failure("INPUT_INVALID", "No value came on stdin.", { remedy: "To store an empty one, add --raw." });
    }
    redactor.add(value);
    const body = { path, key: flags.key, value, dry_run: flags.dryRun };
    return hub.call(secretApi.set, { params: { env: flags.env }, body });
  });
  if (flags.dryRun) {
    const users = result.used_by.join(", ") || "no published stack";
    const text = `It would be version ${result.version} of ${path}, used by ${users}.\nNothing was changed.`;
    return print(flags, { ...result, key: flags.key, dry_run: true }, text);
  }
  const done = `Set ${flags.key} of ${path} in ${flags.env} (version ${result.version}).`;
  print(flags, { ...result, key: flags.key }, `${done}\n${whoUses(result)}`);
}

function whoUses({ used_by, env_id }: SecretChange): string {
  if (used_by.length === 0) return "No published stack uses it.";
  const commands = used_by.map((stack) => `  tugd refresh ${stack} --env ${env_id}`);
  return [`Used by ${used_by.join(", ")}. To deploy the change now:`, ...commands].join("\n");
}

function parseVersion(text: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw usage(`${JSON.stringify(text)} is not a version.`, "Give its number; `tugd secret list` shows the latest.");
}

async function rollback(path: string, flags: EnvFlags & { readonly to?: number }): Promise<void> {
  const body = { path, to: flags.to };
  const result = await withHub(flags, (hub) => hub.call(secretApi.rollback, { params: { env: flags.env }, body }));
  const done = `${path} in ${flags.env} has the values of its version ${result.to} again (version ${result.version}).`;
  print(flags, result, `${done}\n${whoUses(result)}`);
}

function valueIn(input: Buffer, raw: boolean | undefined): string {
  if (!isUtf8(input)) {
    throw new Failure("INPUT_INVALID", "The value is not UTF-8 text.", {
      remedy: "Save it as UTF-8, or encode it, as base64 for one.",
    });
  }
  return raw ? input.toString() : decodeBytes(input).replace(/\r?\n$/, "");
}

async function askUnseen(): Promise<string> {
  const { createInterface } = await import("node:readline");
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const terminal = createInterface({ input: process.stdin, output: nowhere, terminal: true, historySize: 0 });
  process.stderr.write("Value (not shown): ");
  const lines: string[] = [];
  // Lines that were pasted together arrive together, and none of them may be left for the shell.
  terminal.on("line", (line) => lines.push(line) === 1 && setTimeout(() => terminal.close(), PASTE_MS));
  await new Promise((resolve) => terminal.once("close", resolve));
  process.stderr.write("\n");
  if (lines.length === 0) throw new Failure("CANCELLED", "Nothing was changed.");
  if (lines.length === 1 && terminal.line === "") return lines[0] ?? "";
  throw new Failure("INPUT_INVALID", "More than one line was pasted.", {
    remedy: "Give such a value from a file, with `< FILE`.",
  });
}

async function list(flags: EnvFlags): Promise<void> {
  const result = await withHub(flags, (hub) => hub.call(secretApi.list, { params: { env: flags.env } }));
  const rows = result.secrets.map(({ path, keys, deleted, version, updated_at, used_by }) => [
    path,
    deleted ? "(deleted)" : keys.join(", "),
    String(version),
    formatAge(Date.now() - updated_at),
    used_by.join(", ") || "-",
  ]);
  print(
    flags,
    result,
    rows.length > 0 ? table(["PATH", "KEYS", "VERSION", "AGE", "USED BY"], rows) : `${flags.env} has no secrets.`,
  );
}

async function remove(path: string, flags: DeleteFlags): Promise<void> {
  const { key, version, allVersions } = flags;
  const whole = allVersions ? "every version" : version ? `version ${version}` : "the latest version";
  const what = `${key === undefined ? whole : `the key ${key}`} of ${path} in ${flags.env}`;
  const stakes = `This deletes ${what}. Stacks that name it keep running, but cannot be deployed.`;
  if (allVersions) await confirmForGood(flags, stakes, "Delete it?");
  else await confirm(flags, `${stakes} Delete it?`);
  const query = { path, key, version, all_versions: allVersions };
  const result = await withHub(flags, (hub) => hub.call(secretApi.delete, { params: { env: flags.env }, query }));
  const undo =
    key === undefined ? `\`tugd secret undelete\` with --version ${result.version}` : "`tugd secret rollback`";
  print(flags, result, `Deleted ${what}.${allVersions ? "" : ` ${undo} brings it back.`}`);
}

async function undelete(path: string, flags: EnvFlags & { readonly version?: number }): Promise<void> {
  const body = { path, version: flags.version };
  const result = await withHub(flags, (hub) => hub.call(secretApi.undelete, { params: { env: flags.env }, body }));
  print(flags, result, `Version ${result.version} of ${path} in ${flags.env} is back.`);
}
