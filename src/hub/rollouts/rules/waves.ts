import { Failure } from "../../../core/failure.ts";

/** How many nodes have the release once a wave is done, in all: a count, or a share of the targets. */
type WaveSize = { readonly nodes: number } | { readonly percent: number };

/** Reads `1,25%,100%`. */
export function parseWaves(text: string): WaveSize[] {
  const sizes = text.split(",").map((part): WaveSize => {
    const [, count, percent] = /^\s*(?:(\d+)|(\d+(?:\.\d+)?)\s*%)\s*$/.exec(part) ?? [];
    if (Number(count) >= 1) return { nodes: Number(count) };
    if (Number(percent) > 0 && Number(percent) <= 100) return { percent: Number(percent) };
    throw badWaves(`${JSON.stringify(part.trim())} is not the size of a wave.`);
  });
  const counts = sizes.flatMap((size) => ("nodes" in size ? size.nodes : []));
  const shares = sizes.flatMap((size) => ("percent" in size ? size.percent : []));
  if ([counts, shares].some((list) => list.some((size, at) => size <= (list[at - 1] ?? 0)))) {
    throw badWaves(`The waves ${JSON.stringify(text)} do not grow.`);
  }
  return sizes;
}

function badWaves(fact: string): Failure {
  return new Failure("USAGE", fact, {
    remedy: "Give the total reached after each wave, as a count of nodes or a share, such as --waves 1,25%,100%.",
  });
}

/** Deals `nodes`, in their order, into waves. None is empty, and a last wave takes whoever is left. */
export function dealWaves<Node>(sizes: readonly WaveSize[], nodes: readonly Node[]): Node[][] {
  const totals = sizes.map((size) => ("nodes" in size ? size.nodes : Math.ceil((size.percent * nodes.length) / 100)));
  const waves: Node[][] = [];
  let dealt = 0;
  for (const total of [...totals, nodes.length]) {
    const wave = nodes.slice(dealt, total);
    if (wave.length > 0) waves.push(wave);
    dealt += wave.length;
  }
  return waves;
}

/** What the hub knows of a node that has been given the release. */
export interface WaveNode {
  readonly node: string;
  /** A node that is offline is `waiting`, whatever good news it sent before. */
  readonly health: "waiting" | "healthy" | "failed";
  /** When it was last heard from. */
  readonly seenAtMs: number;
  /** When the release was last repaired, restarted or not healthy, or 0. */
  readonly healedAtMs: number;
}

export interface WaveView {
  /** The nodes of every wave that has begun. */
  readonly updated: readonly WaveNode[];
  readonly wavesLeft: number;
  readonly bakingSinceMs: number | null;
  readonly bakeMs: number;
  readonly maxFailures: number;
  /** Paused or frozen: nothing moves on, but a failure still halts. */
  readonly held: boolean;
  readonly nowMs: number;
}

export type WaveStep =
  | { readonly kind: "halt"; readonly failed: string[] }
  /** `nodes` have yet to show that they are healthy; any bake starts again. */
  | { readonly kind: "wait"; readonly nodes: string[] }
  /** `unproven` have not been heard from since the time was up. */
  | { readonly kind: "bake"; readonly sinceMs: number; readonly unproven: string[] }
  | { readonly kind: "next" }
  | { readonly kind: "complete" };

export function nextWaveStep(view: WaveView): WaveStep {
  const having = (health: WaveNode["health"]): WaveNode[] => view.updated.filter((node) => node.health === health);
  const names = (nodes: WaveNode[]): string[] => nodes.map(({ node }) => node);
  const failed = names(having("failed"));
  // However many failures are tolerated, a release that is healthy nowhere goes no further.
  const failedEverywhere = failed.length > 0 && failed.length === view.updated.length;
  if (failed.length > view.maxFailures || failedEverywhere) return { kind: "halt", failed };
  if (having("waiting").length > 0) return { kind: "wait", nodes: names(having("waiting")) };

  // A release that keeps crashing and being repaired looks healthy at most moments.
  const sinceMs = having("healthy").reduce(
    (since, { healedAtMs }) => Math.max(since, healedAtMs),
    view.bakingSinceMs ?? view.nowMs,
  );
  const bakedAtMs = sinceMs + view.bakeMs;
  if (view.nowMs < bakedAtMs || view.held) return { kind: "bake", sinceMs, unproven: [] };
  // Time alone proves nothing: a node may have died, or its stack, since it last spoke.
  const unproven = names(having("healthy").filter(({ seenAtMs }) => view.bakeMs > 0 && seenAtMs < bakedAtMs));
  if (unproven.length > 0) return { kind: "bake", sinceMs, unproven };
  return { kind: view.wavesLeft > 0 ? "next" : "complete" };
}
