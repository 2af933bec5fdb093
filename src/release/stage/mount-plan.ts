import { basename, dirname, join, relative } from "node:path";
import { isWithin } from "../../bundle/paths.ts";
import type { BundleFile } from "../../bundle/types.ts";
import { hashJson } from "../../core/canonical-json.ts";

const RENDERED_ENV = ".env";

/** A read-only copy of part of a bundle, in a folder named for its content. */
export interface ContentTree {
  readonly hash: string;
  /** The file or folder that is mounted, inside that folder. */
  readonly name: string;
  /** Its place in the bundle. */
  readonly path: string;
  readonly files: readonly BundleFile[];
  /** What other mounts need inside it; the engine cannot make them in a read-only mount. */
  readonly mountPoints: readonly MountPoint[];
  /** The content, when it is rendered and not the bundle's. */
  readonly rendered?: RenderedFile;
}

export interface RenderedFile {
  readonly text: string;
  readonly mode: number;
  readonly owner?: readonly [number, number] | undefined;
}

export interface MountPoint {
  readonly path: string;
  readonly folder: boolean;
}

export interface PlanInput {
  readonly files: readonly BundleFile[];
  readonly envText: string;
  /** The bundle paths that containers write to. */
  readonly writable: readonly string[];
  readonly filesDir: string;
  readonly dataPath: (path: string) => string;
}

/** Decides where each path of a bundle is mounted from, and collects what must be there. It does no I/O. */
export class MountPlan {
  readonly trees = new Map<string, ContentTree>();
  readonly #input: PlanInput;
  readonly #byPath: Map<string, BundleFile>;

  constructor(input: PlanInput) {
    this.#input = input;
    this.#byPath = new Map(input.files.map((file) => [file.path, file]));
  }

  isFolder(path: string): boolean {
    return path !== RENDERED_ENV && (this.#byPath.get(path)?.kind ?? "folder") === "folder";
  }

  has(path: string): boolean {
    return path === "" || this.#byPath.has(path);
  }

  /** What a container writes, or reads where another writes, or expects the operator to provide. */
  isData(path: string): boolean {
    return path !== RENDERED_ENV && (!this.has(path) || this.#input.writable.some((root) => isWithin(path, root)));
  }

  /** The outermost written paths strictly beneath a read-only folder. Its readers must see them live. */
  writtenBeneath(path: string): string[] {
    const beneath = this.#input.writable.filter(
      (root) => root !== RENDERED_ENV && root !== path && isWithin(root, path),
    );
    return [...new Set(beneath)].filter((root) => !beneath.some((outer) => outer !== root && isWithin(root, outer)));
  }

  filesBeneath(path: string): BundleFile[] {
    return this.#input.files.filter((file) => isWithin(file.path, path));
  }

  /** The path on the host to mount. */
  source(path: string, mountPoints: readonly MountPoint[] = []): string {
    if (this.isData(path)) return this.#input.dataPath(path);
    if (path === RENDERED_ENV) return this.text(RENDERED_ENV, { text: this.#input.envText, mode: 0o444 });
    const files = this.filesBeneath(path);
    const missing = mountPoints.filter(
      (point) => !this.has(join(path, point.path)) && !this.#behindLink(join(path, point.path)),
    );
    const content = files.map((file) => ({ ...file, path: relative(`/${path}`, `/${file.path}`) }));
    const name = basename(path) || "project";
    const hash = hashJson({ name, content, missing }).slice(0, 32);
    this.trees.set(hash, { hash, name, path, files: content, mountPoints: missing });
    return join(this.#input.filesDir, hash, name);
  }

  /** The path on the host of a file with this content. */
  text(name: string, rendered: RenderedFile): string {
    const hash = hashJson({ name, rendered }).slice(0, 32);
    this.trees.set(hash, { hash, name, path: name, files: [], mountPoints: [], rendered });
    return join(this.#input.filesDir, hash, name);
  }

  #behindLink(path: string): boolean {
    const parent = dirname(path);
    return parent !== "." && ((this.#byPath.get(parent)?.kind ?? "folder") !== "folder" || this.#behindLink(parent));
  }
}
