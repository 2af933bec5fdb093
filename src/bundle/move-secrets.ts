// Takes likely secrets out of a stack's env files, in such a way that each container gets the variables that it had.
import { basename, join } from "node:path";
import { decodeText, isDecodable } from "../core/decode.ts";
import { Failure } from "../core/failure.ts";
import { type EnvFile, packedEnvFiles, takesRenderedEnv } from "./env-files.ts";
import { literalValue } from "./env-template.ts";
import { appendLines, rewrite } from "./init.ts";
import { isWithin } from "./paths.ts";
import { SECRETS_FILE } from "./select-files.ts";
import type { StackFolder } from "./stack-folder.ts";
import { pairsOf } from "./uses/services.ts";

export interface FileMove {
  readonly file: EnvFile;
  /** For each name in the file, the stack's variable that takes its value. */
  readonly moved: ReadonlyMap<string, string>;
  /** Likely secrets that cannot move without changing what runs. */
  readonly staying: readonly string[];
}

export interface SecretsMove {
  readonly files: readonly FileMove[];
  /** By the stack's variable. */
  readonly values: ReadonlyMap<string, string>;
}

export async function planSecretsMove(folder: StackFolder): Promise<SecretsMove> {
  const all = await packedEnvFiles(folder);
  // A service with `env_file: .env` gets every secret of the stack.
  const takers = folder.uses.filter((use) => takesRenderedEnv(folder.root, use)).map(({ service }) => service);
  const taken = namesInUse(folder, all);
  const values = new Map<string, string>();
  const files = all.map((file): FileMove => {
    const reachesOthers = !file.isTemplate && takers.some((name) => !file.uses.some(({ service }) => service === name));
    const moved = new Map<string, string>();
    for (const [name, value] of reachesOthers || mustStayWhole(folder, file) ? [] : file.secrets.values) {
      const isOverruled = takers.length > 0 && all.some((other) => hasOtherValue(other, name, value));
      const isFree = (it: string): boolean =>
        values.has(it) ? values.get(it) === value : !taken.has(it) && !(it === name && isOverruled);
      const variable = file.isTemplate ? name : freeName(name, file, isFree);
      if (folder.manifest.vars.includes(variable) || (variable !== name && file.uses.some(({ isRaw }) => isRaw)))
        continue;
      moved.set(name, variable);
      values.set(variable, value);
    }
    const staying = [...file.secrets.values.keys(), ...file.secrets.byHand].filter((name) => !moved.has(name));
    return { file, moved, staying };
  });
  return { files, values };
}

/** Other stacks may share a file outside the folder, and a container or a build reads one as it is written. */
function mustStayWhole({ root, uses }: StackFolder, { place }: EnvFile): boolean {
  const readers = uses.filter(({ role }) => role === "read-only" || role === "writable" || role === "copied");
  const isRead = readers.some(
    (use) => isWithin(place, use.path) && (use.role === "copied" || !takesRenderedEnv(root, use)),
  );
  return isRead || !isWithin(place, root);
}

function hasOtherValue({ assignments }: EnvFile, name: string, value: string): boolean {
  return assignments.some((line) => line.name === name && literalValue(line) !== value);
}

/** The names that have a value, or that something asks for and would get one if they became secrets. */
function namesInUse({ variables, documents, services }: StackFolder, files: readonly EnvFile[]): Set<string> {
  const lines = files.flatMap(({ assignments }) => assignments);
  const texts = JSON.stringify([documents, lines.map(({ value }) => value)]).replaceAll("$$", "");
  const passedOn = [...services.values()].flatMap((service) => [
    ...pairsOf(service, "environment"),
    ...pairsOf(service, "build", "args"),
  ]);
  return new Set([
    ...variables.keys(),
    ...[...texts.matchAll(/(?:\$\{?|"environment":")(\w+)/g)].map(([, name = ""]) => name),
    ...passedOn.filter(([, { value }]) => !value || /^(~|null)$/.test(String(value))).map(([name]) => name),
    ...lines.filter(({ value }) => value === undefined).map(({ name }) => name),
  ]);
}

function freeName(name: string, { place }: EnvFile, isFree: (name: string) => boolean): string {
  const stem = basename(place)
    .toUpperCase()
    .replace(/(^|\.)ENV\b/, "")
    .replace(/\W+/g, "_")
    .replace(/^[_\d]+|^(COMPOSE|DOCKER)(?=_|$)/, "");
  const longer = `${stem.replace(/^_/, "") || "ENV"}_${name}`;
  let free = isFree(name) ? name : longer;
  for (let count = 2; !isFree(free); count++) free = `${longer}_${count}`;
  return free;
}

/** Saves the values where neither Git nor a bundle takes them. It comes first, so that no crash can lose one. */
export async function saveSecrets(
  { root, tree: { disk } }: StackFolder,
  { files, values }: SecretsMove,
): Promise<void> {
  // Bytes that cannot be decoded would be lost, from the values that move and from those that stay.
  const garbled = files.find(({ file, moved }) => moved.size > 0 && !isDecodable(file.content));
  if (garbled) {
    const remedy = "Save it as UTF-8, and run this again.";
    throw new Failure("INPUT_INVALID", `${garbled.file.name} is not UTF-8.`, { remedy });
  }
  const path = join(root, SECRETS_FILE);
  const saved = parseSaved(await disk.read(path));
  const clash = [...values].find(([name, value]) => Object.hasOwn(saved, name) && saved[name] !== value);
  if (clash) throw unusable(`already has another value for ${clash[0]}`);
  await appendLines(disk, join(root, ".gitignore"), [`/${SECRETS_FILE}`]);
  // It may be what keeps the env files out of images that are built here.
  const dockerignore = join(root, ".dockerignore");
  if (await disk.stat(dockerignore)) await appendLines(disk, dockerignore, [`/${SECRETS_FILE}`]);
  await disk.write(path, `${JSON.stringify({ ...saved, ...Object.fromEntries(values) }, null, 2)}\n`, 0o600);
}

/**
 * Each value gives way to a reference that stops plain Compose, which would otherwise start with a blank password.
 * `format: raw` knows no references, but takes a name alone from the stack's variables. Comments and line endings stay.
 */
export async function dropSecrets({ root, tree, uses }: StackFolder, { files }: SecretsMove): Promise<void> {
  const envIsRaw = uses.some((use) => use.isRaw && takesRenderedEnv(root, use));
  for (const { file, moved } of files.filter((each) => each.moved.size > 0)) {
    const isRaw = (file.isTemplate && envIsRaw) || file.uses.some((use) => use.isRaw);
    const lines = decodeText(file.content).split("\n");
    for (const { name, firstLine, lastLine } of file.assignments.toReversed()) {
      const variable = moved.get(name);
      const left = isRaw ? name : `${name}=\${${variable}?run this through tugd with-secrets}`;
      if (variable) lines.splice(firstLine - 1, lastLine - firstLine + 1, left);
    }
    // Compose skips a name alone on a last line that has no line break.
    if (lines.at(-1) !== "") lines.push("");
    await rewrite(tree.disk, file.place, lines.join(file.content.includes("\r\n") ? "\r\n" : "\n"));
  }
}

function parseSaved(content: Buffer | undefined): Record<string, unknown> {
  try {
    return { ...JSON.parse(decodeText(content ?? "{}")) };
  } catch {
    throw unusable("is not JSON");
  }
}

function unusable(fact: string): Failure {
  return new Failure("INPUT_INVALID", `${SECRETS_FILE} ${fact}.`, { remedy: "Move it away, and run this again." });
}
