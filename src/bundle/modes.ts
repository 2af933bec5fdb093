// The modes and owners that matter to a stack. They travel in its manifest, as the listing knows only the executable bit.
import { dirname } from "node:path";
import { z } from "zod";
import type { BundleFile } from "./types.ts";

/** A path under `data` that nobody has made yet is a file if it, and where it is mounted, end like this. */
export const FILE_ENDING = /\.(json|ya?ml|toml|xml|ini|cfg|conf|txt|log|db|sqlite3?|pem|key|crt)$/;

const id = z.number().int().min(0).max(0xfffffffe);
export const ownerSchema = z.tuple([id, id]);
/** A user id and a group id. */
export type Owner = z.infer<typeof ownerSchema>;

export const modeEntrySchema = z.object({
  path: z.string(),
  /** In octal. No set-user-id or set-group-id. */
  mode: z.string().regex(/^[01][0-7]{3}$/),
  /** As on the author's machine. Absent for root, and where it makes no difference. */
  owner: ownerSchema.optional(),
  /** It holds for all that is packed beneath this folder, less the `x` bits for files that are not executable. */
  tree: z.literal(true).optional(),
  /** What is mounted from here is a file, though the bundle does not have it. */
  file: z.literal(true).optional(),
});
export type ModeEntry = z.infer<typeof modeEntrySchema>;

export interface Permissions {
  readonly mode: number;
  readonly owner?: Owner | undefined;
}

type Kind = Pick<BundleFile, "kind" | "executable">;

export function isPrivate(mode: number): boolean {
  return (mode & 0o004) === 0;
}

/** Whether an agent that ignored this entry could make a container fail, or expose a private file. */
export function isEssential({ mode, file }: ModeEntry): boolean {
  const bits = Number.parseInt(mode, 8);
  return file === true || isPrivate(bits) || (bits & 0o002) !== 0;
}

export function usualMode({ kind, executable }: Kind): number {
  return kind === "file" && !executable ? 0o644 : 0o755;
}

/** What a `tree` entry with this mode means for something beneath it. */
export function inheritedMode(mode: number, { kind, executable }: Kind): number {
  return kind === "folder" ? mode : mode & (executable ? 0o777 : 0o666);
}

export class Modes {
  readonly #entries: ReadonlyMap<string, ModeEntry>;

  constructor(entries: readonly ModeEntry[] = []) {
    this.#entries = new Map(entries.map((entry) => [entry.path, entry]));
  }

  /** Of exactly this path, packed or not. */
  at(path: string): Permissions | undefined {
    const entry = this.#entries.get(path);
    return entry && permissionsOf(entry);
  }

  of(file: Pick<BundleFile, "path"> & Kind): Permissions | undefined {
    if (this.#entries.size === 0 || file.kind === "link") return undefined;
    const own = this.at(file.path);
    if (own) return own;
    for (let path = file.path; path !== ""; ) {
      path = dirname(`/${path}`).slice(1);
      const entry = this.#entries.get(path);
      if (entry?.tree) return { ...permissionsOf(entry), mode: inheritedMode(permissionsOf(entry).mode, file) };
    }
    return undefined;
  }

  isFile(path: string): boolean {
    return this.#entries.get(path)?.file === true;
  }
}

function permissionsOf({ mode, owner }: ModeEntry): Permissions {
  return { mode: Number.parseInt(mode, 8), ...(owner && { owner }) };
}
