// What a node was given before is where a rollback, a stopped rollout or a move finds a revision that works.
import { sha256 } from "../../core/canonical-json.ts";
import { attemptAt, hasEnded, provenRelease, runsSpec, type StatusRecord } from "../status/status.ts";
import type { NodeState, StoredSpec } from "./desired.ts";

/** `release` is there once the entry has been healthy on the node; it is null if the node gave no id. */
export type Entry = readonly [revision: number, generation: number, digest: string, release?: string | null];
/** The latest comes last. Going back cuts off what came after, so no rollback returns to what one has undone. */
export type Past = readonly Entry[];

type Content = Pick<StoredSpec, "sha" | "vars">;

const PROVEN_KEPT = 10;
/** A deploy can end well after its node has been given the next one. */
const UNPROVEN_KEPT = 2;
const SHA_CHARS = 12;

/** Short, because every node has a past, and a publish rewrites them all. */
export function digestOf({ sha, vars }: Content): string {
  return (sha ?? "").slice(0, SHA_CHARS) + (vars === "{}" ? "" : sha256(vars).slice(0, 8));
}

export function isProven(entry: Entry): boolean {
  return entry[3] !== undefined;
}

export function isOfBundle([, , digest]: Entry, sha: string | null): boolean {
  return sha !== null && digest.startsWith(sha.slice(0, SHA_CHARS));
}

/** The node's past, with its present spec as the last entry unless that adds nothing. */
export function pastOf({ spec, applied, runningSha }: NodeState): Past {
  if (!spec || spec.revision === null) return spec?.past ?? [];
  const { past, revision, generation } = spec;
  const digest = digestOf(spec);
  const repeats = past.at(-1)?.[2] === digest;
  if (applied?.generation !== generation) return repeats ? past : [...past, [revision, generation, digest]];
  // It came up, and the node has since had to leave it.
  if (runningSha !== spec.sha) return past;
  return [...(repeats ? past.slice(0, -1) : past), [revision, generation, digest, applied.release]];
}

/** The past of a node whose spec is replaced. `back` is what it returns to, if it does. */
export function nextPast(node: NodeState, back: Content | undefined): Past {
  const past = pastOf(node);
  if (back) {
    const [wanted, left] = [digestOf(back), node.spec && digestOf(node.spec)];
    const at = past.findLastIndex(([, , digest]) => digest === wanted);
    return at >= 0 ? past.slice(0, at + 1) : past.filter(([, , digest]) => digest !== left);
  }
  const room = { proven: PROVEN_KEPT, unproven: UNPROVEN_KEPT };
  return past
    .toReversed()
    .filter((entry) => room[isProven(entry) ? "proven" : "unproven"]-- > 0)
    .reverse();
}

/** A revision that the hub has, or else a bundle that only the node knows. `release` is the node's id for it. */
export type Good = { readonly release: string | null } & ({ readonly revision: number } | { readonly sha: string });

/** The last thing that worked on a node, or that it is on its way to. Nothing, if the stack should not run there. */
export function lastGood(node: NodeState, status: StatusRecord | undefined): Good | undefined {
  const { spec } = node;
  const running = provenRelease(status);
  const attempt = spec && attemptAt(spec, status);
  const own = running && { sha: running.sha, release: running.release_id };
  const isByHand = running && !running.generation;
  if (!spec) return own;
  if (spec.revision === null) return isByHand && attempt?.state === "succeeded" ? own : undefined;
  if (running && runsSpec(spec, status)) return { revision: spec.revision, release: running.release_id };
  // The node may be carrying its spec out this very moment, so silence does not show that it runs nothing.
  const pending = hasEnded(attempt)
    ? undefined
    : { revision: spec.revision, release: spec.terms.retained?.release_id ?? null };
  if (!running) return pending;
  if (isByHand) return own;
  // What runs is not in the past if a rollback has cut it off.
  const entry = spec.past.findLast((one) => one[1] === running.generation) ?? spec.past.findLast(isProven);
  if (!entry) return pending ?? own;
  const [revision, generation, , release = null] = entry;
  return { revision, release: generation === running.generation ? running.release_id : release };
}
