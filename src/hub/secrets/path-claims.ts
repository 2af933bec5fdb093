import { someOf } from "../../core/text.ts";

// A real vault learns a node's paths from the claims of its latest login. The nodes' policy has a templated line for
// each claim, so the hub needs no right to write policies.

/** Vault keeps 64 facts of a login, and four say whose it is. */
export const MAX_PATHS = 60;
const MAX_CLAIM_BYTES = 512;

export const PATH_CLAIMS = Array.from({ length: MAX_PATHS }, (_, at) => `path_${at}`);

/** In a policy, `*` and `+` would match other paths. */
function fitsPolicy(path: string): boolean {
  return !/[*+]/.test(path) && Buffer.byteLength(path) <= MAX_CLAIM_BYTES;
}

export function pathClaims(paths: readonly string[]): Record<string, string> {
  const given = paths.filter(fitsPolicy).slice(0, MAX_PATHS);
  return Object.fromEntries(given.map((path, at) => [PATH_CLAIMS[at], path]));
}

/** Why a real vault cannot give a node all of these paths, if it cannot. */
export function obstacleTo(nodeId: string, paths: readonly string[]): string | undefined {
  const unfit = paths.filter((path) => !fitsPolicy(path));
  if (unfit.length > 0) {
    return `The stacks of ${nodeId} name ${someOf(unfit)}, and a vault's policy takes no path with \`*\` or \`+\`, or over ${MAX_CLAIM_BYTES} bytes.`;
  }
  if (paths.length <= MAX_PATHS) return undefined;
  return `The stacks of ${nodeId} name ${paths.length} secret paths, and a real vault gives a node at most ${MAX_PATHS}.`;
}
