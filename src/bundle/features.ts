import { isEssential } from "./modes.ts";
import type { StackFolder } from "./stack-folder.ts";
import { needsAllVariables } from "./variable-features.ts";

export interface Feature {
  /** In words, for a list of what an agent lacks. */
  readonly what: string;
  /** Absent for what the hub asks of an agent, and no bundle does. */
  usedBy?(folder: StackFolder): boolean;
}

export const LIMITS_FEATURE = "stack-limits";

/**
 * What some released agent would misread, by a name that never changes. A bundle lists those that it uses under
 * `requires`, and an agent lists all that it knows in each check-in.
 */
export const FEATURES: Readonly<Record<string, Feature>> = {
  [LIMITS_FEATURE]: { what: "the checks on a token that is limited to stacks" },
  modes: {
    what: "private or world-writable files, or a file under `data`",
    usedBy: ({ manifest }) => manifest.modes?.some(isEssential) ?? false,
  },
  "all-variables": {
    what: "COMPOSE_* or DOCKER_* variables, a second `.env`, or secrets under `format: raw`",
    usedBy: needsAllVariables,
  },
  folder: { what: "files from outside the stack's folder", usedBy: ({ manifest }) => manifest.folder !== undefined },
  may_be_unset: { what: "`may_be_unset`", usedBy: ({ manifest }) => manifest.may_be_unset !== undefined },
  verify: { what: "`verify`", usedBy: ({ manifest }) => manifest.verify !== undefined },
  watch_s: { what: "`watch_s`", usedBy: ({ manifest }) => manifest.watch_s !== undefined },
  pull: { what: "`--pull`" },
};

export function featuresUsedBy(folder: StackFolder): string[] {
  return Object.keys(FEATURES)
    .filter((name) => FEATURES[name]?.usedBy?.(folder))
    .sort();
}

/** Those of `required` that are not `supported`, in words. */
export function lackedFeatures(required: readonly string[], supported: readonly string[]): string[] {
  return required
    .filter((name) => !supported.includes(name))
    .map((name) => (Object.hasOwn(FEATURES, name) && FEATURES[name]?.what) || JSON.stringify(name));
}
