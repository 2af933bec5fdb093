import { dirname, isAbsolute, join } from "node:path";
import { composeFilesOf } from "../../../../bundle/compose-files.ts";
import { linksOf } from "../../../../bundle/listing.ts";
import { followLinks, isPossiblePath, isWithin } from "../../../../bundle/paths.ts";
import { envPathOf } from "../../../../bundle/stack-paths.ts";
import type { BundleFile, VerifiedBundle } from "../../../../bundle/types.ts";
import { errnoOf } from "../../../../core/failure.ts";
import { together } from "../../../../core/queue.ts";
import { CONFIG_TIMEOUT_MS, type Compose, requireFinished } from "../../../../platform/compose/compose.ts";
import type { AgentConfig } from "../../../../platform/config-schema.ts";
import type { Disk } from "../../../../platform/disk.ts";
import type { ProcessResult } from "../../../../platform/run-process.ts";
import { isAllowedHostPath } from "../refusals/host-paths.ts";
import type { KnownEnvFile } from "./compose-errors.ts";
import type { EnvTexts } from "./env-text.ts";

const LINKS_AT_ONCE = 64;

export interface RenderTools {
  readonly disk: Disk;
  readonly compose: Compose;
}

export interface ProjectPlace {
  readonly bundle: VerifiedBundle;
  readonly stack: string;
  readonly config: AgentConfig;
  /** This is not the node that will run it, so its host paths are not here. */
  readonly awayFromNode?: boolean;
  /** An empty 0700 folder, which the caller removes. */
  readonly workDir: string;
  readonly signal?: AbortSignal | undefined;
}

/** A bundle's files laid out for Compose to read, with room for the rendered `.env`. */
export class Project {
  readonly disk: Disk;
  readonly bundle: VerifiedBundle;
  readonly dir: string;
  readonly awayFromNode: boolean;
  /** By the path at which Compose reads each, so that its complaints can be told without their content. */
  readonly envFiles = new Map<string, KnownEnvFile>();
  /** From the bundle's root. */
  readonly composeFiles: readonly string[];
  /** Where relative paths start: the first Compose file's folder. */
  readonly baseDir: string;
  readonly #variablesFile: string;
  readonly #envFile: string;
  readonly #compose: Compose;
  readonly #place: ProjectPlace;
  readonly #files: readonly BundleFile[];
  readonly #links: ReadonlyMap<string, string>;
  #scratchFiles = 0;

  constructor({ disk, compose }: RenderTools, place: ProjectPlace) {
    this.disk = disk;
    this.bundle = place.bundle;
    this.dir = join(place.workDir, "project");
    this.awayFromNode = place.awayFromNode ?? false;
    this.#variablesFile = join(place.workDir, "variables.env");
    this.#compose = compose;
    this.#place = place;
    const { folder = "", compose_files } = place.bundle.manifest;
    this.#envFile = join(this.dir, envPathOf({ folder }));
    this.#files = place.bundle.files.filter(({ path }) => !isWithin(path, envPathOf({ folder })));
    this.#links = linksOf(this.#files);
    const exists = (name: string): boolean => this.#files.some(({ path }) => path === join(folder, name));
    this.composeFiles = composeFilesOf(compose_files, exists).map((name) =>
      folder && !isAbsolute(name) ? join(folder, name) : name,
    );
    this.baseDir = dirname(join(this.dir, this.composeFiles[0] ?? ""));
  }

  async layOut(): Promise<void> {
    await this.disk.makeFolder(this.dir, 0o755);
    for (const { kind, path } of this.#files) {
      if (kind === "folder") await this.disk.makeFolder(join(this.dir, path), 0o755);
    }
    const rest = this.#files.filter(({ kind }) => kind !== "folder");
    for (let at = 0; at < rest.length; at += LINKS_AT_ONCE) {
      await together(rest.slice(at, at + LINKS_AT_ONCE).map((file) => this.#link(file)));
    }
  }

  async writeEnv({ variables, forServices }: EnvTexts): Promise<void> {
    await together([this.replace(this.#variablesFile, variables), this.replace(this.#envFile, forServices)]);
  }

  /** Both rendered files stand for the template. */
  noteTemplate(template: KnownEnvFile): void {
    for (const path of [this.#variablesFile, this.#envFile]) this.envFiles.set(path, template);
  }

  /** Never writes into a file, which may be a hard link to the bundle's. */
  async replace(path: string, text: string): Promise<void> {
    await this.disk.remove(path);
    await this.disk.create(path, text, 0o600);
  }

  async mayReadOnHost(path: string): Promise<boolean> {
    const allowed = this.#place.config.allowed_host_paths;
    return this.bundle.manifest.allow_privileged || isAllowedHostPath(this.disk, allowed, { path, writable: false });
  }

  /** The path in the bundle that an absolute path leads to, through links; `undefined` when it is outside or nowhere. */
  inner(path: string): string | undefined {
    if (!isWithin(path, this.dir) || !isPossiblePath(path)) return undefined;
    return followLinks(path.slice(this.dir.length), this.#links);
  }

  async kindAt(path: string): Promise<string | undefined> {
    const inner = this.inner(path);
    return inner === undefined ? undefined : (await this.disk.stat(join(this.dir, inner)))?.kind;
  }

  /** Writes a Compose file of tugd's own, beside the project. */
  async scratchFile(content: string): Promise<string> {
    const path = join(this.#place.workDir, `probe-${this.#scratchFiles++}.yaml`);
    await this.disk.create(path, content, 0o600);
    return path;
  }

  /** Runs `compose config` on these files, with no variables but the stack's. */
  async config(files: readonly string[], ...options: string[]): Promise<ProcessResult> {
    const { stack, signal } = this.#place;
    const { profiles } = this.bundle.manifest;
    // Compose takes its own settings from the variables too, unless a flag gives them.
    const args = [
      ...files.map((file) => `--file=${file}`),
      ...(profiles.length > 0 ? profiles : [""]).map((profile) => `--profile=${profile}`),
      ...["--parallel=-1", `--env-file=${this.#variablesFile}`, "config", "--format", "json", ...options],
    ];
    const call = { project: stack, args, cwd: this.baseDir, timeoutMs: CONFIG_TIMEOUT_MS, signal };
    return requireFinished(await this.#compose.run({ ...call, reach: "files" }), "read the stack");
  }

  async #link({ path, target, executable }: BundleFile): Promise<void> {
    const [from, to] = [join(this.bundle.dir, path), join(this.dir, path)];
    if (target !== undefined) return this.disk.symlink(target, to);
    await this.disk.hardLink(from, to).catch((error: unknown) => {
      if (!["EXDEV", "EPERM", "EMLINK", "ENOTSUP"].includes(errnoOf(error) ?? "")) throw error;
      return this.disk.create(to, this.disk.stream(from), executable ? 0o755 : 0o644);
    });
  }
}
