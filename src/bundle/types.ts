import type { Manifest } from "./manifest.ts";

export interface BundleFile {
  /** Relative, with `/` between its parts. */
  readonly path: string;
  readonly kind: "file" | "folder" | "link";
  readonly executable: boolean;
  /** SHA-256 of a file's content or a link's target; empty for a folder. */
  readonly hash: string;
}

declare const verified: unique symbol;

/** A bundle on disk whose content matched its sha. Only verification makes one. */
export interface VerifiedBundle {
  readonly [verified]: true;
  readonly sha: string;
  /** Holds the files, unchanged: folders and executables 0755, other files 0644. */
  readonly dir: string;
  readonly manifest: Manifest;
  /** Sorted by path, every folder included, without `bundle.json`. */
  readonly files: readonly BundleFile[];
}
