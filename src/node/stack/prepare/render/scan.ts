// Follows a project through its includes and `extends` before Compose does, and refuses it at the first file
// outside the bundle that the node does not allow: Compose would read that file as root, and could show it in a variable or an error.
import { dirname, join, resolve } from "node:path";
import { type Document, isAlias, isMap, isScalar, isSeq, visit } from "yaml";
import type { Mapping } from "../../../../bundle/compose-files.ts";
import { ENV_FILE, refuseGarbledValues } from "../../../../bundle/env-template.ts";
import { inMib, LIMITS, pastLimit } from "../../../../bundle/limits.ts";
import { isPossiblePath } from "../../../../bundle/paths.ts";
import { decodeText } from "../../../../core/decode.ts";
import { Failure } from "../../../../core/failure.ts";
import { accountHome } from "../../../../platform/home.ts";
import { parseAllYaml } from "../../../../platform/yaml-file.ts";
import { hostFileRefused, isRemote, outsideBundle } from "../refusals/outside.ts";
import { type EnvScope, interpolate, readDocuments } from "./probe.ts";
import type { Project } from "./project.ts";
import { type Include, includesOf, referencesOf } from "./references.ts";

const MAX_VISITS = 500;

/** How Compose comes to a file. */
interface Approach {
  /** Where the file's relative paths start. */
  readonly base: string;
  /**
   * Other folders in which some versions of Compose look instead: 2.26 takes an include's `env_file` from its
   * working folder, for one. Only what exists there is held against a stack.
   */
  readonly otherBases: readonly string[];
  readonly scope: EnvScope;
  /** Reached only through one of those other folders. */
  readonly doubtful: boolean;
  /** The files on the way here. Compose itself reports a cycle. */
  readonly trail: readonly string[];
}

export interface ScannedDocument {
  readonly document: Mapping;
  readonly base: string;
  readonly scope: EnvScope;
}

export async function scanProject(project: Project): Promise<ScannedDocument[]> {
  const scan = new Scan(project);
  const approach = { base: project.baseDir, otherBases: [], scope: [], doubtful: false, trail: [] };
  for (const name of project.composeFiles) {
    const file = resolve(project.dir, name);
    if (isRemote(name) || project.inner(file) === undefined) throw outsideBundle([`compose_files (${name})`]);
    if ((await project.kindAt(file)) !== "file") {
      throw new Failure("COMPOSE_INVALID", `The Compose file ${name} is not in the bundle.`, {
        remedy: "Check `compose_files` in tugd.yaml, and that .gitignore or .tugdignore does not name it.",
      });
    }
    await scan.visit(file, approach, "whole");
  }
  await scan.pointAtHostFiles();
  return scan.documents;
}

class Scan {
  readonly documents: ScannedDocument[] = [];
  readonly #project: Project;
  readonly #visited = new Set<string>();
  /** The Compose files, by their path in the bundle. */
  readonly #texts = new Map<string, Buffer>();
  /** Env files on the host that Compose would not find as they are written, each with the path that it gets. */
  readonly #hostFiles = new Map<string, string>();

  constructor(project: Project) {
    this.#project = project;
  }

  /** Compose takes only the services of a file that is extended. */
  async visit(file: string, from: Approach, part: "whole" | "services"): Promise<void> {
    const key = JSON.stringify([file, part, from.base, from.otherBases, from.scope, from.doubtful]);
    if (this.#visited.has(key) || (part === "whole" && from.trail.includes(file))) return;
    if (this.#visited.add(key).size > MAX_VISITS) throw pastLimit(`${MAX_VISITS} included or extended files`);
    const approach = { ...from, trail: part === "whole" ? [...from.trail, file] : from.trail };
    for (const document of await this.#read(file)) {
      if (!approach.doubtful) this.documents.push({ document, base: approach.base, scope: approach.scope });
      await this.#follow(document, part === "whole" ? includesOf(document) : [], approach);
    }
  }

  async pointAtHostFiles(): Promise<void> {
    for (const [name, content] of this.#hostFiles.size > 0 ? this.#texts : []) {
      await this.#project.replace(join(this.#project.dir, name), withEnvFilesAt(decodeText(content), this.#hostFiles));
    }
  }

  async #read(file: string): Promise<readonly Mapping[]> {
    const project = this.#project;
    const name = project.inner(file) ?? "";
    const info = await project.disk.stat(join(project.dir, name));
    if (info?.kind !== "file") return [];
    if (info.size > LIMITS.composeFileBytes) throw pastLimit(`${inMib(LIMITS.composeFileBytes)} for a Compose file`);
    // The project's own copy may have lost its host files in an earlier scan.
    const content =
      (await project.disk.read(project.awayFromNode ? join(project.bundle.dir, name) : file)) ?? Buffer.alloc(0);
    this.#texts.set(name, content);
    return readDocuments(project, name, content);
  }

  async #follow(document: Mapping, includes: readonly Include[], approach: Approach): Promise<void> {
    const opened = referencesOf(document).filter(({ use }) => use === "project" || use === "env");
    const texts = [...opened.map(({ text }) => text), ...includes.flatMap((include) => Object.values(include).flat())];
    const filled = await interpolate(this.#project, approach.scope, texts);
    const byText = new Map(texts.map((text, index) => [text, filled[index]]));
    const fill = (text: string): string => byText.get(text) ?? "";
    for (const { where, text, use } of opened) {
      for (const from of readings(approach)) {
        if (use === "env") {
          await this.#envFile(where, text, fill(text), from);
          continue;
        }
        const file = await this.#locate(`${where} (${text})`, fill(text), from);
        if (file) await this.visit(file, movedTo(dirname(file), from), "services");
      }
    }
    for (const include of includes) {
      // The files, the env files and the folder can each be looked for in another place.
      for (const from of readings(approach)) {
        const files = await this.#locateAll("include", include.paths, fill, from);
        for (const other of readings(approach)) {
          await this.#include(files, include, fill, { ...other, doubtful: from.doubtful || other.doubtful });
        }
      }
    }
  }

  /** Gives the file at which Compose will find it, if there is one. */
  async #envFile(where: string, written: string, text: string, from: Approach): Promise<string | undefined> {
    const project = this.#project;
    const label = `${where} (${written})`;
    const home = written.startsWith("~/") && accountHome();
    if (home) this.#hostFiles.set(written, home.split("$").join("$$") + written.slice(1));
    const filled = home ? home + text.slice(1) : text;
    if (filled.startsWith("~")) throw hostFileRefused(label);
    if (!filled.startsWith("/")) {
      const file = await this.#locate(label, filled, from);
      return file && this.#noteEnvFile(file);
    }
    if (project.inner(filled) !== undefined) return this.#noteEnvFile(filled);
    if (!isPossiblePath(filled) || !(await project.mayReadOnHost(filled))) throw hostFileRefused(label);
    if (!project.awayFromNode) return this.#noteEnvFile(filled);
    this.#hostFiles.set(written, "/dev/null");
    return "/dev/null";
  }

  async #noteEnvFile(file: string): Promise<string | undefined> {
    const project = this.#project;
    const { disk, dir, envFiles } = project;
    const inner = project.inner(file);
    const real = inner === undefined ? await disk.realPath(file) : join(dir, inner);
    const info = real === undefined ? undefined : await disk.stat(real);
    if (info?.kind !== "file") return undefined;
    if (info.size > LIMITS.settingsBytes || envFiles.has(file)) return file;
    const content = (await disk.read(file)) ?? Buffer.alloc(0);
    refuseGarbledValues(content, inner ?? file);
    envFiles.set(file, { name: inner ?? file, text: decodeText(content) });
    return file;
  }

  async #include(files: string[], include: Include, fill: (text: string) => string, from: Approach): Promise<void> {
    if (files[0] === undefined) return;
    const folders = await this.#locateAll("include.project_directory", include.projectDirectory, fill, from);
    const base = folders[0] ?? dirname(files[0]);
    const found: (string | undefined)[] = [];
    for (const text of include.envFiles) found.push(await this.#envFile("include.env_file", text, fill(text), from));
    const usual = join(base, ENV_FILE);
    if (found.length === 0 && this.#project.inner(usual) !== undefined) found.push(await this.#noteEnvFile(usual));
    const envFiles = found.filter((file) => file !== undefined);
    // A Compose that looked here would stop at the missing file.
    if (from.doubtful && envFiles.length < include.envFiles.length) return;
    const inner = { ...movedTo(base, from), scope: [...from.scope, envFiles] };
    const seenForCertain = (file: string): boolean =>
      this.#visited.has(JSON.stringify([file, "whole", inner.base, inner.otherBases, inner.scope, false]));
    for (const file of files) if (!seenForCertain(file)) await this.visit(file, inner, "whole");
  }

  async #locateAll(
    where: string,
    texts: readonly string[],
    fill: (text: string) => string,
    from: Approach,
  ): Promise<string[]> {
    const paths: (string | undefined)[] = [];
    for (const text of texts) paths.push(await this.#locate(`${where} (${text})`, fill(text), from));
    return paths.filter((path) => path !== undefined);
  }

  /** `label` has the path as it was written, which holds no secret. */
  async #locate(label: string, text: string, { base, doubtful }: Approach): Promise<string | undefined> {
    const path = resolve(base, text);
    if (isRemote(text) || /^[/~]/.test(text)) throw outsideBundle([label]);
    if (this.#project.inner(path) !== undefined) return path;
    if (!doubtful || (await this.#project.disk.stat(path))) throw outsideBundle([label]);
    return undefined;
  }
}

/** The approach as the specification has it, then as each of the other folders would make it. */
function readings(approach: Approach): Approach[] {
  return [approach, ...approach.otherBases.map((base) => ({ ...movedTo(base, approach), doubtful: true }))];
}

function movedTo(base: string, from: Approach): Approach {
  return {
    ...from,
    base,
    otherBases: [...new Set([from.base, ...from.otherBases])].filter((at) => at !== base).sort(),
  };
}

// An env file on the host exists only on a node, and tugd's Compose has no HOME by which to find one under `~`.

/** A Compose file in which each env file that is written as a key of `paths` has that key's path instead. */
function withEnvFilesAt(text: string, paths: ReadonlyMap<string, string>): string {
  const ranges = new Map<number, { end: number; path: string }>();
  for (const document of parseAllYaml(text, { schema: "failsafe", logLevel: "silent" })) {
    visit(document, {
      Pair(_, { key, value }) {
        if (!isScalar(key) || (key.value !== "env_file" && key.value !== "label_file")) return;
        for (const node of pathNodes(document, value)) {
          if (!isScalar(node) || !node.range) continue;
          const path = paths.get(String(node.value));
          if (path !== undefined) ranges.set(node.range[0], { end: node.range[1], path });
        }
      },
    });
  }
  return [...ranges]
    .sort(([a], [b]) => b - a)
    .reduce(
      (changed, [start, { end, path }]) => changed.slice(0, start) + JSON.stringify(path) + changed.slice(end),
      text,
    );
}

function pathNodes(document: Document, value: unknown): unknown[] {
  const resolved = (node: unknown): unknown => (isAlias(node) ? node.resolve(document) : node);
  const list = resolved(value);
  return (isSeq(list) ? list.items : [list])
    .map(resolved)
    .map((item) => (isMap(item) ? resolved(item.get("path", true)) : item));
}
