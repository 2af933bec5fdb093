// A first look at Compose files, for what must be known before Compose may run, or where there is none.
import { type Document, isAlias, isNode, isScalar, parseAllDocuments, visit } from "yaml";
import { Failure, messageOf } from "../core/failure.ts";
import { decodeText } from "../core/text.ts";

/** In Compose's order of preference. */
const MAIN_FILES = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_FILES = ["compose", "docker-compose"].flatMap((stem) => [
  `${stem}.override.yml`,
  `${stem}.override.yaml`,
]);
/** Large projects use one anchor in hundreds of services; a file built to explode goes far beyond this. */
const MAX_ALIASES = 10_000;

export type Mapping = Readonly<Record<string, unknown>>;

/** The manifest's `compose_files`, else the files that Compose would pick in this folder. */
export function composeFilesOf(listed: readonly string[], exists: (name: string) => boolean): string[] {
  if (listed.length > 0) return [...listed];
  const main = MAIN_FILES.find(exists);
  if (main) return [main, ...OVERRIDE_FILES.filter(exists).slice(0, 1)];
  throw new Failure("COMPOSE_INVALID", "The stack's folder has no Compose file.", {
    remedy: "Add a compose.yaml, or list the files under `compose_files` in tugd.yaml.",
  });
}

export interface ComposeFile {
  /** With anchors resolved and every scalar as text. Nothing is merged or interpolated. */
  readonly documents: readonly Mapping[];
  /** Why Compose may read it otherwise: its YAML parser is more lenient, and decodes more tags. */
  readonly doubt: string | undefined;
}

export function parseComposeFile(content: Uint8Array): ComposeFile {
  const options = { schema: "failsafe", merge: true, logLevel: "silent" } as const;
  const brief = (error: unknown): string => (messageOf(error).split("\n")[0] ?? "").replace(/:$/, "");
  try {
    const parsed = [...parseAllDocuments(decodeText(content), options)];
    const [problem] = parsed.flatMap((document) => [...document.errors, ...rareSyntax(document)]);
    const documents = parsed.map((document) => mappingOf(document.toJS({ maxAliasCount: MAX_ALIASES })));
    return { documents, doubt: problem && brief(problem) };
  } catch (error) {
    return { documents: [], doubt: brief(error) };
  }
}

/** What YAML parsers are known to read differently. */
function rareSyntax(document: Document): string[] {
  const found: string[] = [];
  visit(document, (place, node) => {
    if (!isNode(node)) return;
    if (node.tag && !/^!(reset|override)$/.test(node.tag)) found.push(`the tag ${node.tag} cannot be read`);
    if (!isAlias(node) && /[^\w-]/.test(node.anchor ?? "")) found.push(`the anchor ${node.anchor} cannot be read`);
    if (place === "key" && !isScalar(node)) found.push("a key is not plain text");
  });
  return found;
}

export function mappingOf(value: unknown): Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value) ? (value as Mapping) : {};
}

/** Compose lets one item stand for a list of one. */
export function listOf(value: unknown): unknown[] {
  return value === undefined || value === null ? [] : Array.isArray(value) ? value : [value];
}

export function textsOf(value: unknown): string[] {
  return listOf(value).filter((item): item is string => typeof item === "string" && item !== "");
}

export function servicesOf(document: Mapping): [name: string, service: Mapping][] {
  return Object.entries(mappingOf(document.services)).map(([name, service]) => [name, mappingOf(service)]);
}
