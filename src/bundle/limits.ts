import { Failure } from "../core/failure.ts";

const MIB = 1024 * 1024;

export const LIMITS = {
  /** The files' contents, added up. */
  unpackedBytes: 512 * MIB,
  /** The archive, with room for its headers and for content that does not compress. */
  archiveBytes: 640 * MIB,
  /** Files, folders and links. */
  entries: 50_000,
  pathBytes: 1024,
  nameBytes: 255,
  /** `bundle.json`, `tugd.yaml` and `.env`, which are read whole. */
  settingsBytes: MIB,
  composeFileBytes: 4 * MIB,
  /** Reached through `include` and `extends`. */
  composeFiles: 500,
} as const;

export function invalidBundle(fact: string, remedy = "Pack and publish it again with tugd."): Failure {
  return new Failure("BUNDLE_INVALID", fact, { remedy });
}

export function pastLimit(what: string): Failure {
  return invalidBundle(`The bundle is past its limit of ${what}.`, "Name what it does not need in .tugdignore.");
}

export function inMib(bytes: number): string {
  return `${bytes / MIB} MiB`;
}
