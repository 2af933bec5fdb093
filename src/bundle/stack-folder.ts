import { basename, dirname, join, relative, resolve } from "node:path";
import { attempt } from "../core/attempt.ts";
import { Failure } from "../core/failure.ts";
import { checkStackName, normaliseStackName, STACK_NAME } from "../core/names.ts";
import type { Disk } from "../system/disk.ts";
import {
  composeFilesOf,
  listOf,
  type Mapping,
  mappingOf,
  parseComposeFile,
  servicesOf,
  textsOf,
} from "./compose-files.ts";
import { type Assignment, ENV_FILE, parseEnvFile, TEMPLATE_FILES } from "./env-template.ts";
import { featuresUsedBy } from "./features.ts";
import { envValues, fillIn, type KnownValues } from "./interpolation.ts";
import { inMib, LIMITS } from "./limits.ts";
import { BUNDLE_FORMAT, type Manifest, manifestSchema, RENDERER, withRequires } from "./manifest.ts";
import { cleanRelative, isPossiblePath } from "./paths.ts";
import { composeFilesIn, profilesIn, projectNameIn } from "./project-settings.ts";
import { type Selection, selectFiles } from "./select-files.ts";
import { entriesOf, parseSettings, SETTINGS_FILES } from "./settings.ts";

export interface FolderOptions {
  readonly stack?: string | undefined;
  /** From `publish --var`. */
  readonly values?: Readonly<Record<string, string>> | undefined;
  /** Files that are never packed, should they lie in the folder: a secrets file, say. */
  readonly exclude?: readonly string[] | undefined;
}

export interface FolderDocument {
  readonly document: Mapping;
  /** Where its relative paths start. */
  readonly base: string;
}

/** A stack's folder as its author keeps it. */
export interface StackFolder extends Selection {
  readonly root: string;
  readonly manifest: Manifest;
  /** The stack's name as it would be without the COMPOSE_* variables, if they change it. */
  readonly formerName: string | undefined;
  /** What Compose will fill in, as far as that is known without a node. */
  readonly variables: KnownValues;
  /** The Compose files' documents, then those that they include or extend. */
  readonly documents: readonly FolderDocument[];
  readonly template:
    | { readonly file: string; readonly content: Buffer; readonly assignments: readonly Assignment[] }
    | undefined;
}

export async function readStackFolder(disk: Disk, dir: string, options: FolderOptions = {}): Promise<StackFolder> {
  const root = await disk.realPath(resolve(dir));
  if (!root || (await disk.stat(root))?.kind !== "folder") {
    throw new Failure("USAGE", `${dir} is not a folder.`, { remedy: "Give the folder that holds the Compose file." });
  }
  const settingsFile = await readFirst(disk, root, SETTINGS_FILES, LIMITS.settingsBytes);
  const { secrets, ...settings } = parseSettings(settingsFile?.content ?? "", settingsFile?.file ?? "");
  const env = await readFirst(disk, root, TEMPLATE_FILES, LIMITS.settingsBytes);
  const template = env && { ...env, assignments: parseEnvFile(env.content, env.file) };
  const fromNode = [...(settings.vars ?? []), ...Object.keys(secrets ?? {})].map((name) => [name, null] as const);
  const own = envValues(template?.assignments ?? [], new Map([...Object.entries(options.values ?? {}), ...fromNode]));
  const listed = settings.compose_files ?? composeFilesIn(own);
  const variables = envValues(await projectAssignments(disk, root, listed), own);
  // Before the walk, so that a wrong folder is refused at once, however large it is.
  const present = new Set(await disk.list(root));
  composeFilesOf(listed, (name) => present.has(name));

  const excluded = await Promise.all((options.exclude ?? []).map((path) => disk.realPath(resolve(path))));
  const leaveOut = [...(settings.data ?? []), ...excluded.flatMap((path) => (path ? [relative(root, path)] : []))];
  const selection = await selectFiles(disk, root, leaveOut);
  const packed = new Set(selection.entries.map(({ path }) => path));
  const composeFiles = composeFilesOf(listed, (name) => packed.has(name));
  const documents = await readDocuments(disk, root, composeFiles, dirname(composeFiles[0] ?? ""));

  const chosenName = options.stack ?? settings.stack;
  const written = envValues(template?.assignments ?? []);
  // Compose names a project after the folder of the first file in COMPOSE_FILE.
  const home = resolve(dir, dirname((settings.compose_files ? undefined : listed[0]) ?? ""));
  const stack = chosenName ?? projectNameIn(variables) ?? requireName(writtenName(home, documents, written));
  const formerName = async (): Promise<string | undefined> => {
    const usual = attempt(() => composeFilesOf(settings.compose_files ?? [], (name) => packed.has(name)));
    const name = usual && validName(writtenName(resolve(dir), await readDocuments(disk, root, usual, ""), written));
    return name === stack ? undefined : name;
  };
  const mayBeRenamed = chosenName === undefined && (listed.length > 0 || variables.has("COMPOSE_PROJECT_NAME"));
  const generated = {
    format: BUNDLE_FORMAT.plain,
    renderer: RENDERER,
    entries: entriesOf(secrets),
    values: options.values,
    compose_files: listed,
    profiles: settings.profiles ?? profilesIn(variables),
  };
  const manifest = manifestSchema.parse({ ...settings, ...generated, stack: checkStackName(stack) });
  const folder = {
    ...selection,
    root,
    manifest,
    formerName: mayBeRenamed ? await formerName() : undefined,
    variables,
    documents: await withReferenced(disk, root, documents),
    template,
  };
  return { ...folder, manifest: withRequires(manifest, featuresUsedBy(folder)) };
}

/** Where the first Compose file lies in another folder, Compose reads the `.env` there too, for what is still unset. */
export async function projectAssignments(
  disk: Disk,
  root: string,
  composeFiles: readonly string[],
): Promise<Assignment[]> {
  const folder = cleanRelative(dirname(composeFiles[0] ?? ""));
  if (!folder || !isPossiblePath(join(root, folder))) return [];
  const env = await readFirst(disk, root, [join(folder, ENV_FILE)], LIMITS.settingsBytes);
  return env ? parseEnvFile(env.content, env.file) : [];
}

/** The first of `names` that is a file, or a link to one. */
export async function readFirst(
  disk: Disk,
  root: string,
  names: readonly string[],
  maxBytes: number,
): Promise<{ file: string; content: Buffer } | undefined> {
  for (const file of names) {
    const real = await disk.realPath(join(root, file));
    const info = real === undefined ? undefined : await disk.stat(real);
    if (real === undefined || info?.kind !== "file") continue;
    if (info.size > maxBytes) {
      throw new Failure("BUNDLE_INVALID", `${file} is past its limit of ${inMib(maxBytes)}.`, {
        remedy: "Move large content into files of its own.",
      });
    }
    return { file, content: (await disk.read(real)) ?? Buffer.alloc(0) };
  }
  return undefined;
}

/** A file that is absent or outside the folder is skipped here, and refused by the checks. */
async function readDocuments(
  disk: Disk,
  root: string,
  files: readonly string[],
  base: string,
): Promise<FolderDocument[]> {
  const documents: (readonly Mapping[])[] = [];
  for (const file of files.filter((path) => cleanRelative(path) && isPossiblePath(join(root, path)))) {
    const found = await readFirst(disk, root, [file], LIMITS.composeFileBytes);
    if (found) documents.push(parseComposeFile(found.content, file).documents);
  }
  return documents.flat().map((document) => ({ document, base }));
}

async function withReferenced(disk: Disk, root: string, first: readonly FolderDocument[]): Promise<FolderDocument[]> {
  const documents = [...first];
  const seen = new Set<string>();
  for (const { document, base } of documents) {
    const included = listOf(document.include).flatMap((item) => textsOf(mappingOf(item).path ?? item));
    const extended = servicesOf(document).flatMap(([, service]) => textsOf(mappingOf(service.extends).file));
    for (const path of [...included, ...extended]) {
      if (!isPossiblePath(join(root, base, path))) continue;
      // By real path, as a link to a folder above it gives one file endless names.
      const real = await disk.realPath(join(root, base, path));
      if (real === undefined || seen.has(real)) continue;
      seen.add(real);
      documents.push(...(await readDocuments(disk, root, [relative(root, real)], dirname(join(base, path)))));
    }
  }
  return documents;
}

/** Compose's `name`, else the folder's. One that cannot be filled in stays as it is written. */
function writtenName(dir: string, documents: readonly FolderDocument[], variables: KnownValues): string {
  const written = documents.flatMap(({ document }) => textsOf(document.name)).at(-1) ?? "";
  return (fillIn(written, variables) ?? written) || basename(dir).replaceAll("$", "");
}

function validName(written: string): string | undefined {
  const name = normaliseStackName(written);
  return STACK_NAME.test(name) && !written.includes("$") ? name : undefined;
}

function requireName(written: string): string {
  const name = validName(written);
  if (name) return name;
  throw new Failure("MANIFEST_INVALID", `No stack name can be made from ${JSON.stringify(written)}.`, {
    remedy: "Set `stack` in tugd.yaml.",
  });
}
