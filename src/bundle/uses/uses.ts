// The paths in its source tree that Compose would use for a project.
import { posix } from "node:path";
import { listOf, mappingOf, textsOf } from "../compose-files.ts";
import { type ComposeProject, type Definition, filled, itemsOf, lastText, type Written } from "./services.ts";
import type { Place, SourceTree } from "./source-tree.ts";

export interface Use extends Place {
  /**
   * Compose or the builder reads a file that is `opened`, and Compose takes variables from an `env` file.
   * Containers see what is `read-only` or `writable`. A node's vars may select what is `possible`.
   */
  readonly role: "opened" | "env" | "read-only" | "writable" | "context" | "copied" | "possible";
  /** In words, to follow the path in a message. */
  readonly by: string;
  /** Whether .dockerignore keeps this path from a build; with `beneath`, all in it as well. */
  readonly excludes?: (path: string, beneath?: boolean) => boolean;
  readonly service?: string;
  /** Where the service mounts it. */
  readonly target?: string;
  /** An env file whose values are taken as they are written. */
  readonly isRaw?: boolean;
}

type Purpose = Omit<Use, keyof Place>;

export async function usesOf(
  tree: SourceTree,
  project: ComposeProject,
  active: ReadonlyMap<string, Definition>,
): Promise<Use[]> {
  const uses = project.files.map(({ isEnv, ...place }): Use => {
    return isEnv
      ? { ...place, role: "env", by: "variables for Compose" }
      : { ...place, role: "opened", by: "a Compose file" };
  });
  for (const [name, service] of active) {
    for (const [written, purpose, pathIn = (text: string) => text] of namedBy(project, name, service)) {
      const { value, base, scope } = written;
      const [path, pattern] = [scope.fill(value), scope.pattern(value)].map((text) => text && pathIn(text));
      const place = path ? await tree.locate(base, path) : undefined;
      if (place) uses.push({ ...place, ...purpose, service: name });
      // A var that gives a whole path could name anything, and tends to name a place on the host.
      const possible = pattern === "*" ? purpose.role === "env" && "*env*" : pattern;
      for (const match of possible ? await tree.expand(base, possible) : []) {
        uses.push({ ...match, role: "possible", by: purpose.by });
      }
    }
    if (service.get("build")?.length) {
      for (const use of await (await import("./builds.ts")).buildUses(tree, name, service)) uses.push(use);
    }
  }
  return uses;
}

/** A text, what it is for, and how to find the path in it once it is filled in. */
type Named = [Written<string>, Purpose, ((text: string) => string | undefined)?];

function* namedBy({ resources }: ComposeProject, name: string, service: Definition): Generator<Named> {
  const texts = (written: Written | undefined, value = written?.value): Written<string>[] =>
    written ? textsOf(value).map((text) => ({ ...written, value: text })) : [];
  for (const key of ["env_file", "label_file"]) {
    for (const item of itemsOf(service, key)) {
      const { path = item.value, format } = mappingOf(item.value);
      const role = key === "env_file" ? "env" : "opened";
      for (const text of texts(item, path)) yield [text, { role, by: `${key} of ${name}`, isRaw: format === "raw" }];
    }
  }
  for (const text of itemsOf(service, "security_opt").flatMap((item) => texts(item))) {
    const profile = (option: string): string | undefined =>
      /^seccomp[=:](?!unconfined$|builtin$)(.+)/.exec(option)?.[1];
    yield [text, { role: "read-only", by: `the seccomp profile of ${name}` }, profile];
  }
  const ofBuild = (service.get("build") ?? []).flatMap((build) =>
    listOf(mappingOf(build.value).secrets).map((value) => ({ ...build, value })),
  );
  for (const [section, grants] of [
    ["configs", itemsOf(service, "configs")],
    ["secrets", [...itemsOf(service, "secrets"), ...ofBuild]],
  ] as const) {
    for (const grant of grants) {
      const key = `${section}.${filled({ ...grant, value: mappingOf(grant.value).source ?? grant.value })}`;
      for (const text of texts(lastText(resources.get(key) ?? new Map(), "file"))) {
        yield [text, { role: "read-only", by: `the file of ${key}` }];
      }
    }
  }
  for (const [target, { item, source, isBind, readOnly }] of mountsOf(service)) {
    const purpose: Purpose = { role: readOnly ? "read-only" : "writable", by: `mounted by ${name}`, target };
    const volume = resources.get(`volumes.${source}`) ?? new Map();
    const bindsFolder = /\br?bind\b/.test(filled(lastText(volume, "driver_opts", "o")) ?? "");
    const relativeSource = (text: string): string | undefined =>
      text.startsWith(".") ? text.split(":")[0] : undefined;
    if (bindsFolder && !isBind)
      for (const text of texts(lastText(volume, "driver_opts", "device"))) yield [text, purpose];
    else if (isBind) for (const text of texts(item, mappingOf(item.value).source)) yield [text, purpose];
    else for (const text of texts(item)) yield [text, purpose, relativeSource];
  }
}

interface Mount {
  readonly item: Written;
  readonly source: string | undefined;
  /** In the long form, where a path need not start with a dot. */
  readonly isBind: boolean;
  readonly readOnly: boolean;
}

/** By target: a later file's mount takes the place of an earlier one. */
function mountsOf(service: Definition): Map<string, Mount> {
  const mounts = new Map<string, Mount>();
  const add = (target: string, mount: Mount): unknown => mounts.set(posix.resolve("/", target), mount);
  for (const item of itemsOf(service, "volumes")) {
    if (typeof item.value === "string") {
      const [source = "", target, options = ""] = (filled(item) ?? item.scope.pattern(item.value) ?? "").split(":");
      if (target) add(target, { item, source, isBind: false, readOnly: options.split(",").includes("ro") });
      else mounts.delete(source);
    } else {
      const field = (key: string): string | undefined => filled({ ...item, value: mappingOf(item.value)[key] });
      const readOnly = /^(true|yes|y|on)$/i.test(field("read_only") ?? "");
      add(field("target") ?? "", { item, source: field("source"), isBind: field("type") === "bind", readOnly });
    }
  }
  return mounts;
}
