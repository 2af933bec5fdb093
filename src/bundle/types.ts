import type { Manifest } from "./manifest.ts";
import type { Signature } from "./signature.ts";

export interface BundleFile {
  /** Relative, with `/` between its parts. */
  readonly path: string;
  readonly kind: "file" | "folder" | "link";
  readonly executable: boolean;
  /** SHA-256 of a file's content or a link's target; empty for a folder. */
  readonly hash: string;
  /** Where a link points. */
  readonly target?: string;
}

export interface BundleSummary {
  readonly sha: string;
  readonly manifest: Manifest;
  /** Made for this sha and stack by the key that it names; whether that key is trusted is the node's to say. */
  readonly signature: Signature | undefined;
}

/** One member of an archive or a folder, on its way through. A file's content must be read before the next one. */
export type Entry =
  | { readonly kind: "folder"; readonly path: string }
  | { readonly kind: "link"; readonly path: string; readonly target: string }
  | {
      readonly kind: "file";
      readonly path: string;
      readonly executable: boolean;
      readonly size: number;
      content(): AsyncIterable<Uint8Array>;
    };

declare const verified: unique symbol;

/** A bundle on disk whose content matched its sha. Only verification makes one. */
export interface VerifiedBundle extends BundleSummary {
  readonly [verified]: true;
  /** Holds the files, unchanged: folders and executables 0755, other files 0644. */
  readonly dir: string;
  /** Sorted by path, every folder included, without `bundle.json` and `bundle.sig`. */
  readonly files: readonly BundleFile[];
}
