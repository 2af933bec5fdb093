// Where a Compose document names a path, as written.
import { listOf, type Mapping, mappingOf, servicesOf, textsOf } from "../../../../bundle/compose-files.ts";
import { quoted } from "../../../../bundle/paths.ts";
import { Failure } from "../../../../core/failure.ts";

export interface Reference {
  /** The key that holds it, such as `services.app.env_file`. */
  readonly where: string;
  readonly text: string;
  /**
   * Compose opens a `project` (another Compose file) or an `env` file while it loads. It only notes a `source` (a
   * build context, config or secret), a mount's `bind` source, or the source at the start of a `short` mount.
   */
  readonly use: "project" | "env" | "source" | "bind" | "short";
}

export interface Include {
  readonly paths: readonly string[];
  readonly envFiles: readonly string[];
  readonly projectDirectory: readonly string[];
}

export function includesOf(document: Mapping): Include[] {
  return listOf(document.include).map((item) => {
    // Compose checks no schema here, and would take `ENV_FILE` for `env_file`.
    const unknown = Object.keys(mappingOf(item)).find((key) => !/^(path|env_file|project_directory|x-.*)$/.test(key));
    if (unknown !== undefined) {
      throw new Failure("COMPOSE_INVALID", `An \`include\` has the unknown key ${quoted(unknown)}.`, {
        remedy: "Use `path`, `env_file` and `project_directory`.",
      });
    }
    const { path = item, env_file, project_directory } = mappingOf(item);
    return { paths: textsOf(path), envFiles: textsOf(env_file), projectDirectory: textsOf(project_directory) };
  });
}

export function referencesOf(document: Mapping): Reference[] {
  const files = ["configs", "secrets"].flatMap((section) =>
    Object.entries(mappingOf(document[section])).flatMap(([name, item]) =>
      found(`${section}.${name}.file`, "source", mappingOf(item).file),
    ),
  );
  return [
    ...servicesOf(document).flatMap(([name, service]) => serviceReferences(`services.${name}`, service)),
    ...Object.entries(mappingOf(document.jobs)).flatMap(([name, job]) =>
      serviceReferences(`jobs.${name}`, mappingOf(job)),
    ),
    ...files,
  ];
}

function serviceReferences(at: string, service: Mapping): Reference[] {
  const paths = (value: unknown): unknown[] => listOf(value).map((item) => mappingOf(item).path ?? item);
  const binds = listOf(service.volumes)
    .map(mappingOf)
    .filter(({ type }) => type === "bind");
  return [
    ...found(`${at}.extends`, "project", mappingOf(service.extends).file),
    ...found(`${at}.env_file`, "env", paths(service.env_file)),
    ...found(`${at}.label_file`, "env", paths(service.label_file)),
    ...found(`${at}.build`, "source", mappingOf(service.build).context ?? service.build),
    ...found(`${at}.volumes`, "short", service.volumes),
    ...binds.flatMap(({ source }) => found(`${at}.volumes`, "bind", source)),
    ...listOf(service.pre_start).flatMap((hook) =>
      // Anchors can make a hook its own hook.
      serviceReferences(`${at}.pre_start`, { ...mappingOf(hook), pre_start: undefined }),
    ),
  ];
}

function found(where: string, use: Reference["use"], value: unknown): Reference[] {
  return textsOf(value).map((text) => ({ where, text, use }));
}

/** A mount's source when it is relative; a named volume and a host path have none. `text` is interpolated. */
export function relativeMountSource(use: Reference["use"], text: string): string | undefined {
  if (use === "short") return text.startsWith(".") ? text.split(":")[0] : undefined;
  return use === "bind" && !/^[/~]/.test(text) ? text : undefined;
}

export interface Text {
  /** The keys that lead to it, without list positions. */
  readonly keys: readonly string[];
  readonly text: string;
}

/** Every text of a document that has a variable in it. A part that anchors repeat is given once. */
export function* variableTexts(value: unknown, keys: readonly string[] = [], seen = new Set()): Generator<Text> {
  if (typeof value === "string" && value.includes("$")) yield { keys, text: value };
  if (typeof value !== "object" || value === null || seen.has(value)) return;
  seen.add(value);
  for (const [key, item] of Object.entries(value)) {
    yield* variableTexts(item, Array.isArray(value) ? keys : [...keys, key], seen);
  }
}
