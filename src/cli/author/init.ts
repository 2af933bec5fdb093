import { join } from "node:path";
import type { Command } from "commander";
import { readFirst } from "../../bundle/folder.ts";
import { IGNORE_FILE, ignoreLine } from "../../bundle/ignore-rules.ts";
import {
  appendLines,
  firstSettings,
  proposalsFor,
  rewrite,
  storeCommand,
  unsetVariables,
  withHints,
  withItems,
  withKeptModes,
  withSecrets,
} from "../../bundle/init.ts";
import { LIMITS } from "../../bundle/limits.ts";
import { dropSecrets, planSecretsMove, saveSecrets } from "../../bundle/move-secrets.ts";
import { isSettledByLine, notPacked, type Unpacked } from "../../bundle/not-packed.ts";
import { modesOf } from "../../bundle/pack-modes.ts";
import { isWithin } from "../../bundle/paths.ts";
import { SECRETS_FILE } from "../../bundle/select-files.ts";
import { SETTINGS_FILES } from "../../bundle/settings.ts";
import { readStackFolder, readStackProject, type StackFolder, type StackProject } from "../../bundle/stack-folder.ts";
import { holdsOnlyData } from "../../bundle/writable-mounts.ts";
import { decodeText } from "../../core/decode.ts";
import { Failure } from "../../core/failure.ts";
import { shellWord } from "../../core/shell.ts";
import { someOf } from "../../core/text.ts";
import { systemDisk as disk } from "../../platform/disk.ts";
import { ask, type JsonFlag, print, runnable } from "../command.ts";

interface Flags extends JsonFlag {
  readonly stack?: string;
  readonly yes?: boolean;
}

export function define(command: Command): void {
  runnable(command, "tugd init", "tugd init ./shop --yes")
    .argument("[dir]", "the Compose project's folder", ".")
    .option("--stack <name>", "the stack's name, instead of the one that Compose would use")
    .option("-y, --yes", "ask nothing: ship what Compose would use, and move likely secrets out of env files")
    .action(init);
}

async function init(dir: string, flags: Flags): Promise<void> {
  const readProject = (): Promise<StackProject> => readStackProject(disk, dir, { stack: flags.stack });
  const project = await readProject();
  const existing = await readFirst(disk, project.root, SETTINGS_FILES, LIMITS.settingsBytes);
  const file = join(dir, existing?.file ?? "tugd.yaml");
  const interview = new Interview(dir, flags, file, decodeText(existing?.content ?? ""));
  // Each answer may change the next questions, so the folder is read again after it.
  await interview.aboutOverruledEnv(project);
  const named = project.overruledEnv ? await readProject() : project;
  if (!existing) interview.settings = firstSettings(named);
  await interview.aboutComposeFiles(named);
  const open = await interview.aboutJobsAndData(await readProject());
  const folder = await interview.aboutIgnoredFiles();
  await interview.aboutModes(folder);
  await interview.aboutUnsetVariables(folder);
  await interview.aboutSecrets(folder);
  await interview.aboutIgnoredEnv(folder);

  const { result } = interview;
  if (!existing) await interview.save(withHints(interview.settings, open));
  else if (!interview.hasWritten && !interview.isAnswered) {
    const left = [...result.likely_secrets, ...result.not_packed, ...open.data];
    const remedy = left.length > 0 ? `Edit it, or add --yes to settle ${someOf(left)}.` : "Edit it instead.";
    throw new Failure("INPUT_INVALID", `${file} already exists.`, { remedy });
  }
  print(flags, { file, stack: folder.manifest.stack, ...result }, report(dir, folder, interview, open.jobs));
}

/** The questions, and what is written for their answers. With no terminal and no `--yes`, none is answered. */
class Interview {
  readonly result = {
    jobs: [] as string[],
    data: [] as string[],
    shipped: [] as string[],
    left_out: [] as string[],
    not_packed: [] as string[],
    may_be_unset: [] as string[],
    moved: [] as string[],
    likely_secrets: [] as string[],
  };
  readonly file: string;
  settings: string;
  hasWritten = false;
  readonly #dir: string;
  readonly #flags: Flags;
  readonly #asked = new Set<string>();

  constructor(dir: string, flags: Flags, file: string, settings: string) {
    this.#dir = dir;
    this.#flags = flags;
    this.file = file;
    this.settings = settings;
  }

  get isAnswered(): boolean {
    return Boolean(this.#flags.yes || process.stdin.isTTY);
  }

  async aboutOverruledEnv({ root, overruledEnv }: StackProject): Promise<void> {
    const question = "Compose reads .env, which differs from .env.template. Ship .env, and not the template?";
    if (overruledEnv) await this.#aboutFile(root, overruledEnv, true, question);
  }

  /** An ignored `.env` is packed anyway. A `!` line for it makes packing fail in a clone that lacks the file. */
  async aboutIgnoredEnv({ root, tree, rules, template, manifest }: StackFolder): Promise<void> {
    const secrets = [...this.result.moved, ...manifest.entries.map((entry) => entry.var)];
    if (!template?.assignments.some(({ name }) => !secrets.includes(name))) return;
    const path = join(root, template.file);
    for (const place of new Set([path, (await disk.realPath(path)) ?? path])) {
      if (!isWithin(place, tree.top) || (await rules.verdict(place, false)) !== "ignored") continue;
      const line = ignoreLine(root, place, true);
      if (this.result.shipped.includes(line.replace(/^\//, ""))) continue;
      const question = `Git ignores ${line.replace(/^\//, "")}, which is packed. Refuse to pack a clone that lacks it?`;
      if (await this.#agrees(question)) await this.#addLine(root, line, true);
    }
  }

  async aboutComposeFiles({ root, rules, composeFiles }: StackProject): Promise<void> {
    for (const place of composeFiles.filter((name) => !/^(\/|\.\.)/.test(name)).map((name) => join(root, name))) {
      if (!(await disk.stat(place)) || (await rules.verdict(place, false)) !== "ignored") continue;
      await this.#aboutFile(root, { place, line: ignoreLine(root, place, false), by: "a Compose file" }, true);
    }
  }

  /** Gives the proposals that were not taken. */
  async aboutJobsAndData(project: StackProject): Promise<{ jobs: string[]; data: string[] }> {
    const proposed = await proposalsFor(project);
    const { jobs, data } = this.result;
    const allJobs = [...proposed.jobs, ...proposed.possibleJobs];
    for (const path of proposed.data) {
      if (await this.#agrees(`${path} looks like data that containers write. Never pack it?`)) data.push(path);
    }
    for (const name of allJobs) {
      const question = `Is ${name} a job, to run once for each bundle before the other services are replaced?`;
      if (await this.#agrees(question, proposed.jobs.includes(name))) jobs.push(name);
    }
    if (jobs.length > 0) await this.save(withItems(this.settings, "jobs", jobs));
    if (data.length > 0 || (this.isAnswered && !project.settings.data))
      await this.save(withItems(this.settings, "data", data));
    return {
      jobs: allJobs.filter((name) => !jobs.includes(name)),
      data: proposed.data.filter((path) => !data.includes(path)),
    };
  }

  async aboutIgnoredFiles(): Promise<StackFolder> {
    const folder = await readStackFolder(disk, this.#dir, { stack: this.#flags.stack });
    const { root, tree, rules, unpacked } = folder;
    const unfetched = unpacked.filter((file) => !isSettledByLine(file));
    if (unfetched.length > 0 && this.isAnswered) throw notPacked(unfetched);
    const open = unpacked.filter(({ place }) => this.isAnswered && !this.#asked.has(place));
    for (const file of open) {
      await this.#aboutFile(root, file, file.isNeeded || !(await holdsOnlyData(tree, rules, file.place)));
    }
    // A folder that is shipped may have more that Git ignores.
    if (open.length > 0) return this.aboutIgnoredFiles();
    this.result.not_packed = unpacked.map(({ line }) => line);
    return folder;
  }

  async aboutModes(folder: StackFolder): Promise<void> {
    if (folder.settings.keep_modes !== undefined) return;
    if (JSON.stringify(await modesOf(folder, true)) === JSON.stringify(folder.manifest.modes ?? [])) return;
    const question =
      "Keep the modes and owners that mounted files have here? Another checkout may then give another sha.";
    if (await this.#agrees(question)) await this.save(withKeptModes(this.settings));
  }

  async aboutUnsetVariables(folder: StackFolder): Promise<void> {
    const names = await unsetVariables(folder);
    if (
      names.length === 0 ||
      !(await this.#agrees(`Nothing here sets ${names.join(", ")}. Leave them empty, as Compose does?`))
    )
      return;
    await this.save(withItems(this.settings, "may_be_unset", names));
    this.result.may_be_unset = names;
  }

  async aboutSecrets(folder: StackFolder): Promise<void> {
    const move = await planSecretsMove(folder);
    const found = move.files.filter(({ moved }) => moved.size > 0);
    const listed = found.map(({ file, moved }) => `${[...moved.keys()].join(", ")} in ${file.name}`).join("; ");
    if (found.length > 0 && (await this.#agrees(`These look like secrets: ${listed}. Move them out?`))) {
      await saveSecrets(folder, move);
      await this.save(withSecrets(this.settings, folder.manifest.stack, move.values.keys()));
      await dropSecrets(folder, move);
      this.result.moved = [...move.values.keys()];
    }
    for (const { file, moved, staying } of move.files) {
      const names = [...(this.result.moved.length > 0 ? [] : moved.keys()), ...staying];
      this.result.likely_secrets.push(...names);
      if (names.length === 0 || (await folder.rules.verdict(file.place, false)) === "shipped") continue;
      if (await this.#agrees(`${file.name} keeps ${names.join(", ")}. Ship it so, with no further warning?`)) {
        await this.#addLine(folder.root, ignoreLine(folder.root, file.place, true), true);
      }
    }
  }

  async save(settings: string): Promise<void> {
    await rewrite(disk, this.file, settings);
    this.settings = settings;
    this.hasWritten = true;
  }

  /** Both shipping and leaving out need a yes, so that pressing Enter twice decides nothing. */
  async #aboutFile(
    root: string,
    { place, line, by }: Pick<Unpacked, "place" | "line" | "by">,
    ships: boolean,
    question = `Git ignores ${line} (${by}). Ship it?`,
  ): Promise<void> {
    this.#asked.add(place);
    if (await this.#agrees(question, ships)) await this.#addLine(root, line, true);
    else if (await this.#agrees("Leave it out on purpose?")) await this.#addLine(root, line, false);
  }

  async #addLine(root: string, line: string, ships: boolean): Promise<void> {
    await appendLines(disk, join(root, IGNORE_FILE), [ships ? `!${line}` : line]);
    (ships ? this.result.shipped : this.result.left_out).push(line.replace(/^\//, ""));
    this.hasWritten = true;
  }

  /** `proposed` is the answer of `--yes`. */
  async #agrees(question: string, proposed = true): Promise<boolean> {
    return this.#flags.yes ? proposed : this.isAnswered && (await ask(question));
  }
}

function report(dir: string, { manifest }: StackFolder, interview: Interview, possibleJobs: readonly string[]): string {
  const { jobs, data, shipped, left_out, not_packed, may_be_unset, moved, likely_secrets } = interview.result;
  const about = (items: readonly string[], line: (list: string) => string): string[] =>
    items.length > 0 ? [line(someOf(items, 20))] : [];
  const secretsFile = join(dir, SECRETS_FILE);
  const advice = interview.isAnswered ? "Name them under `secrets` by hand." : "`tugd init --yes` moves them out.";
  return [
    interview.hasWritten
      ? `Wrote ${interview.file} for the stack ${manifest.stack}.`
      : `${interview.file} is up to date for the stack ${manifest.stack}.`,
    ...about(data, (list) => `Listed under \`data\`, and never packed: ${list}.`),
    ...about(jobs, (list) => `Listed under \`jobs\`: ${list}.`),
    ...about(possibleJobs, (list) => `These may belong under \`jobs\`: ${list}.`),
    ...about(shipped, (list) => `Shipped by a line in ${IGNORE_FILE}: ${list}.`),
    ...about(left_out, (list) => `Left out by a line in ${IGNORE_FILE}: ${list}.`),
    ...about(not_packed, (list) => `Used here, and not packed: ${list}. \`tugd init --yes\` ships what Git ignores.`),
    ...about(may_be_unset, (list) => `Set by nothing, so empty, and listed under \`may_be_unset\`: ${list}.`),
    ...about(moved, (list) => `Moved ${list} to ${secretsFile}, which is never packed and which Git now ignores.`),
    ...about(moved, () => "To go on with Compose in this folder, run it as `tugd with-secrets docker compose up`."),
    ...about(
      moved,
      () =>
        `\`tugd apply\` reads the secrets by itself. For a hub, run \`tugd secret import ${shellWord(secretsFile)} --env ENV\`, or give each value on stdin:`,
    ),
    ...moved.map((name) => `  ${storeCommand(manifest, name)}`),
    ...about(likely_secrets, (list) => `These look like secrets and would travel in the bundle: ${list}. ${advice}`),
    `Next: tugd check ${shellWord(dir)}`,
  ].join("\n");
}
