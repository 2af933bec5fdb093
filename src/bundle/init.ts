// What `tugd init` proposes for tugd.yaml, and how it changes an author's files.
import { type Document, isMap, isSeq, parseDocument, stringify } from "yaml";
import { decodeText } from "../core/decode.ts";
import { shellWord } from "../core/shell.ts";
import type { Disk } from "../platform/disk.ts";
import { editedYaml } from "../platform/yaml-file.ts";
import { mappingOf, textsOf } from "./compose-files.ts";
import { packedEnvFiles } from "./env-files.ts";
import type { Assignment } from "./env-template.ts";
import type { Manifest } from "./manifest.ts";
import { isWithin } from "./paths.ts";
import type { StackFolder, StackProject } from "./stack-folder.ts";
import { writtenPath } from "./stack-paths.ts";
import { type Definition, filled, lastText, pairsOf } from "./uses/services.ts";

const JOB_NAME = /migrat|(^|[-_.])(init|setup|seed|bootstrap)([-_.]|$)/i;

export interface Proposals {
  readonly data: readonly string[];
  /** Other services wait for these to finish, so Compose runs them first too. */
  readonly jobs: readonly string[];
  /** Only their names suggest it. A server that is listed as a job would fail every deploy. */
  readonly possibleJobs: readonly string[];
}

/** Nothing that tugd.yaml has already. An author who wrote `jobs` has thought about them. */
export async function proposalsFor({ settings, services, writableMounts, rules }: StackProject): Promise<Proposals> {
  const data = new Set<string>();
  for (const { path, place, looksLikeData } of writableMounts.toSorted((a, b) => a.path.length - b.path.length)) {
    const isListed = [...(settings.data ?? []), ...data].some((outer) => isWithin(path, outer));
    if (looksLikeData && !isListed && (await rules.verdict(place, true)) !== "shipped") data.add(path);
  }
  const awaited = [...services.values()]
    .flatMap((service) => pairsOf(service, "depends_on"))
    .filter(([, { value }]) => mappingOf(value).condition === "service_completed_successfully")
    .map(([name]) => name);
  const ending = settings.jobs
    ? []
    : [...services].filter(([name, service]) => awaited.includes(name) || mayEnd(service));
  const names = ending.map(([name]) => name);
  return {
    data: [...data].map(writtenPath),
    jobs: names.filter((name) => awaited.includes(name)),
    possibleJobs: names.filter((name) => !awaited.includes(name) && JOB_NAME.test(name)),
  };
}

function mayEnd(service: Definition): boolean {
  const restarts = /always|unless-stopped/.test(filled(lastText(service, "restart")) ?? "");
  return !restarts && !["ports", "expose", "healthcheck"].some((key) => service.has(key));
}

/**
 * A first tugd.yaml. It pins the name, which would otherwise change with the folder's; but not one that may differ
 * from the name under which the stack already runs, as that would rename it unasked.
 */
export function firstSettings({ manifest, formerName }: StackProject): string {
  return `${formerName ? "# " : ""}${stringify({ stack: manifest.stack })}`;
}

/** The keys that a first tugd.yaml lacks, as comments. */
export function withHints(settings: string, open: { jobs: readonly string[]; data: readonly string[] }): string {
  const hints = [
    "secrets:  # variable: where its value lives in the vault\n#   DB_PASSWORD: {path: db, key: password}",
    "vars: [SITE_NAME]  # may be set per environment or node with `tugd var set`",
    `jobs: ${flowList(open.jobs, "migrate")}  # services that run once per bundle, before the others are replaced`,
    `data: ${flowList(open.data, "./pgdata")}  # what containers write: never packed`,
  ].filter((hint) => !settings.split("\n").some((line) => line.startsWith(hint.slice(0, hint.indexOf(":") + 1))));
  return `${settings}\n# Remove the \`#\` from what you need.\n${hints.map((hint) => `# ${hint}\n`).join("")}`;
}

function flowList(items: readonly string[], example: string): string {
  const options = { collectionStyle: "flow", flowCollectionPadding: false, lineWidth: 0 } as const;
  return stringify(items.length > 0 ? items : [example], options).trim();
}

/** Each variable has a path of its own, so that `tugd secret set` needs no `--key`. */
function secretPath(stack: string, name: string): string {
  return `${stack}/${name}`;
}

/** Stores a variable's value where a node will look for it, which tugd.yaml may say already. */
export function storeCommand({ stack, entries }: Manifest, name: string): string {
  const { path = secretPath(stack, name), key = "value" } = entries.find((entry) => entry.var === name) ?? {};
  return `tugd secret set ${shellWord(path)} --env ENV${key === "value" ? "" : ` --key ${shellWord(key)}`}`;
}

export function withSecrets(settings: string, stack: string, names: Iterable<string>): string {
  return edited(settings, (document) => {
    if (!isMap(document.get("secrets"))) document.set("secrets", document.createNode({}));
    for (const name of names) {
      const place = document.createNode({ path: secretPath(stack, name) }, { flow: true });
      if (!document.hasIn(["secrets", name])) document.setIn(["secrets", name], place);
    }
  });
}

export function withItems(settings: string, key: "jobs" | "data" | "may_be_unset", items: readonly string[]): string {
  return edited(settings, (document) => {
    if (!isSeq(document.get(key))) {
      const written = textsOf(mappingOf(document.toJS())[key]).filter((item) => !/^(~|null)$/.test(item));
      document.set(key, document.createNode(written, { flow: true }));
    }
    for (const item of items) document.addIn([key], item);
  });
}

export function withKeptModes(settings: string): string {
  return edited(settings, (document) => {
    const value = document.createNode("true");
    value.comment = " mounted files arrive with the modes and owners that they have here";
    document.set("keep_modes", value);
  });
}

function edited(settings: string, edit: (document: Document) => void): string {
  const document: Document = parseDocument(settings, { schema: "failsafe" });
  if (!isMap(document.contents)) document.contents = document.createNode({});
  edit(document);
  return editedYaml(document, "MANIFEST_INVALID", "tugd.yaml", { flowCollectionPadding: false });
}

/** Adds the lines that an ignore file lacks. Its own bytes stay, unless they are UTF-16. */
export async function appendLines(disk: Disk, path: string, lines: readonly string[]): Promise<void> {
  const content = (await disk.read(path)) ?? Buffer.alloc(0);
  const text = decodeText(content);
  const added = lines.filter((line) => !text.split("\n").includes(line));
  if (added.length === 0) return;
  const end = [...(/[^\n]$/.test(text) ? [""] : []), ...added, ""].join(content.includes("\r\n") ? "\r\n" : "\n");
  await rewrite(disk, path, Buffer.concat([content.includes(0) ? Buffer.from(text) : content, Buffer.from(end)]));
}

/** Replaces an author's file, behind its link if it is one, and keeps its mode and owner. */
export async function rewrite(disk: Disk, path: string, content: string | Buffer): Promise<void> {
  const real = (await disk.realPath(path)) ?? path;
  const before = await disk.stat(real);
  await disk.write(real, content, before?.mode ?? 0o644);
  // Only root may give a file away.
  if (before) await disk.chown(real, before.uid, before.gid).catch(() => undefined);
}

/** Compose sets the first itself. It takes the others from the shell, so they are not empty where the author runs it. */
const ALWAYS_SET = /^(COMPOSE_PROJECT_NAME|PWD|HOME|USER|LOGNAME|PATH|SHELL)$/;

/** The variables that a project asks for with no default, and that nothing in its folder supplies. */
export async function unsetVariables(folder: StackFolder): Promise<string[]> {
  const files = await packedEnvFiles(folder);
  const namesOf = (assignments: readonly Assignment[]): string[] => assignments.map(({ name }) => name);
  // An included project has the variables of its own env files.
  const included = files.filter(({ uses }) => uses.some(({ service }) => service === undefined));
  const supplied = new Set([
    ...folder.variables.keys(),
    ...(folder.manifest.may_be_unset ?? []),
    ...included.flatMap(({ assignments }) => namesOf(assignments)),
  ]);
  const inFiles = files.flatMap(({ assignments }) => {
    // In a value, a lower-case name is more likely the rest of a password that has a `$` in it.
    const asked = askedIn(
      assignments.flatMap(({ value = "'" }) => (value.startsWith("'") ? [] : value.replaceAll("\\$", ""))),
    );
    return asked.filter((name) => name === name.toUpperCase() && !namesOf(assignments).includes(name));
  });
  const asked = new Set([...askedIn([JSON.stringify(folder.documents)]), ...inFiles]);
  return [...asked].filter((name) => !supplied.has(name) && !ALWAYS_SET.test(name)).sort();
}

function askedIn(texts: readonly string[]): string[] {
  return texts.flatMap((text) =>
    [...text.matchAll(/\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})/g)].flatMap(
      ([, bare, braced]) => bare ?? braced ?? [],
    ),
  );
}
