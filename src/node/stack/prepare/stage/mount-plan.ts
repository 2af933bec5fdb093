import { basename, dirname, extname, join, relative } from "node:path";
import { FILE_ENDING, type Modes, type Permissions } from "../../../../bundle/modes.ts";
import { isWithin } from "../../../../bundle/paths.ts";
import { dataKeyOf, envPathOf, type Placed, stepDown } from "../../../../bundle/stack-paths.ts";
import type { BundleFile } from "../../../../bundle/types.ts";
import { hashJson } from "../../../../core/canonical-json.ts";
import { type Access, accessOfCopy } from "../owners/access.ts";
import type { ContainerUser } from "../owners/users.ts";

/** With the mode and owner that it has in its author's folder, where those travel. */
export type PlannedFile = BundleFile & { readonly permissions?: Permissions };
/** One with `access` is a copy of its own. The others are hard links into the bundle, whose mode and owner they share. */
export type TreeFile = BundleFile & { readonly access?: Pick<Access, "mode"> & Partial<Access> };

/** A read-only copy of part of a bundle, in a folder named for its content. */
export interface ContentTree {
  readonly hash: string;
  /** The file or folder that is mounted, inside that folder. */
  readonly name: string;
  /** Its place in the bundle. */
  readonly path: string;
  readonly files: readonly TreeFile[];
  /** What other mounts need inside it; the engine cannot make them in a read-only mount. */
  readonly mountPoints: readonly MountPoint[];
  /** The content, when it is rendered and not the bundle's. */
  readonly rendered?: RenderedFile;
}

export interface RenderedFile extends Partial<Access> {
  readonly text: string;
  readonly mode: number;
}

export interface MountPoint {
  readonly path: string;
  readonly folder: boolean;
}

export interface PlanInput extends Placed {
  readonly files: readonly BundleFile[];
  readonly modes: Modes;
  /** The paths under `data` in the manifest. */
  readonly data: readonly string[];
  readonly envText: string;
  /** The bundle paths that containers write to. */
  readonly writable: readonly string[];
  readonly filesDir: string;
  readonly dataPath: (path: string) => string;
}

/** Decides where each path of a bundle is mounted from, and collects what must be there. It does no I/O. */
export class MountPlan {
  readonly trees = new Map<string, ContentTree>();
  readonly modes: Modes;
  readonly #input: PlanInput;
  readonly #renderedEnv: string;
  readonly #files: readonly PlannedFile[];
  readonly #byPath: Map<string, PlannedFile>;

  constructor(input: PlanInput) {
    this.#input = input;
    this.#renderedEnv = envPathOf(input);
    this.modes = input.modes;
    this.#files = input.files.map((file) => {
      const permissions = input.modes.of(file);
      return permissions ? { ...file, permissions } : file;
    });
    this.#byPath = new Map(this.#files.map((file) => [file.path, file]));
  }

  /** `target` is where it is mounted, which may tell of a path that its author's folder does not have either. */
  isFolder(path: string, target = ""): boolean {
    if (path === this.#renderedEnv) return false;
    const kind = this.#byPath.get(path)?.kind;
    if (kind) return kind === "folder";
    if (this.modes.at(path)) return !this.modes.isFile(path);
    return !(this.#input.data.includes(path) && FILE_ENDING.test(path) && extname(path) === extname(target));
  }

  file(path: string): PlannedFile | undefined {
    const file = this.#byPath.get(path);
    return path !== this.#renderedEnv && file?.kind === "file" ? file : undefined;
  }

  /** Whether its copies may differ from one service to the next. */
  hasPermissions(path: string): boolean {
    return this.modes.at(path) !== undefined || this.filesBeneath(path).some(({ permissions }) => permissions);
  }

  has(path: string): boolean {
    return path === "" || this.#byPath.has(path);
  }

  /** What a container writes, or reads where another writes, or expects the operator to provide. */
  isData(path: string): boolean {
    return path !== this.#renderedEnv && (!this.has(path) || this.#input.writable.some((root) => isWithin(path, root)));
  }

  keyOf(path: string): string {
    return dataKeyOf(this.#input, path);
  }

  /**
   * What lies beneath a folder in the bundle and elsewhere on the node, so that it needs a mount of its own: the
   * outermost written paths in a read-only folder, and the way to the stack's own folder in a written one above it.
   */
  keptApart(path: string): string[] {
    if (this.isData(path)) return [stepDown(this.#input, path) ?? []].flat();
    const beneath = this.#input.writable.filter(
      (root) => root !== this.#renderedEnv && root !== path && isWithin(root, path),
    );
    return [...new Set(beneath)].filter((root) => !beneath.some((outer) => outer !== root && isWithin(root, outer)));
  }

  filesBeneath(path: string): PlannedFile[] {
    return this.#files.filter((file) => isWithin(file.path, path));
  }

  /** The path on the host to mount. `user` is asked only where that makes a difference. */
  source(path: string, user: () => ContainerUser, mountPoints: readonly MountPoint[] = []): string {
    if (this.isData(path)) return this.#input.dataPath(path);
    if (path === this.#renderedEnv) {
      const written = this.modes.at(path);
      return this.text(basename(path), {
        text: this.#input.envText,
        ...(written ? accessOfCopy(written, user()) : { mode: 0o444 }),
      });
    }
    const files = this.filesBeneath(path).map(({ permissions, ...file }) =>
      permissions ? { ...file, access: accessOfCopy(permissions, user()) } : file,
    );
    return this.tree(path, files, mountPoints);
  }

  /** The path on the host of these files, which lie at or beneath `path` in the bundle. */
  tree(path: string, files: readonly TreeFile[], mountPoints: readonly MountPoint[] = []): string {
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
    const { text, mode, owner } = rendered;
    const hash = hashJson({ name, rendered: { text, mode, owner } }).slice(0, 32);
    this.trees.set(hash, { hash, name, path: name, files: [], mountPoints: [], rendered });
    return join(this.#input.filesDir, hash, name);
  }

  #behindLink(path: string): boolean {
    const parent = dirname(path);
    return parent !== "." && ((this.#byPath.get(parent)?.kind ?? "folder") !== "folder" || this.#behindLink(parent));
  }
}
