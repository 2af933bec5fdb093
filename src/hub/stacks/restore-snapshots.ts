// A rollback that takes the data along. Each node has told the operator which release its snapshot goes with.

import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { isOpen } from "../../protocol/move.ts";
import type { ChangeResult } from "../../protocol/operator.ts";
import type { RestoreSnapshots } from "../../protocol/snapshots.ts";
import { findBundle } from "../bundles/bundles.ts";
import { type Good, isOfBundle, isProven, pastOf } from "../reconcile/past.ts";
import { nextGeneration, type Stack } from "../reconcile/stack.ts";
import { loadRevisions } from "../reconcile/stored-revisions.ts";
import { overrule } from "../rollouts/begin.ts";
import { requireFeatures } from "../status/agent-features.ts";
import {
  announceChange,
  isRunning,
  openPublished,
  type RunningNode,
  type StackCall,
  selectRunning,
  shasOf,
} from "./change.ts";
import { publishedSha, takeBack } from "./rollback.ts";

type Asked = RestoreSnapshots["snapshots"][number];

export async function restoreSnapshots(call: StackCall, request: RestoreSnapshots): Promise<ChangeResult> {
  const { tx } = call;
  const asked = new Map(request.snapshots.map((snapshot) => [snapshot.node_id, snapshot]));
  const named = { nodes: [...asked.keys()], labels: {} };
  await requireFeatures(tx.db, named.nodes, ["snapshots"]);
  refuseMovedAway(await openPublished(call), named.nodes);
  const aborted = await overrule(call, "rollback");
  const warnings = aborted ? [`Aborted rollout ${aborted}; the nodes that it reached go back, or down.`] : [];
  const stack = await openPublished(call);
  const steps = new Map<string, Good>();
  for (const node of selectRunning(stack, named).nodes)
    steps.set(node.id, await stepTo(call, stack, node, asked.get(node.id) as Asked));

  const generation = nextGeneration(stack);
  const key = `hub ${generation} ${tx.now}`;
  const data = new Map([...asked].map(([node, { id }]) => [node, { restore_snapshot: { key, id } }]));
  const selection = request.whole_stack ? { nodes: [], labels: {} } : named;
  warnings.push(...(await takeBack(call, stack, selection, steps, data)));
  const ids = someOf([...new Set(request.snapshots.map(({ id }) => id))]);
  const nodes = shasOf(stack.nodes.filter(({ id }) => asked.has(id)));
  return announceChange(call, "stack.rolled_back", `Restoring the snapshot ${ids}`, {
    generation,
    rollout_id: null,
    nodes,
    warnings,
  });
}

/** Snapshots stay on a move's old node, and to start the stack there again would give it a second owner. */
function refuseMovedAway({ name, spec: { move }, nodes }: Stack, asked: readonly string[]): void {
  if (isOpen(move))
    throw new Failure("CONFLICT", `${name} is being moved, and its snapshots stay on the old node.`, {
      remedy: "Cancel the move first.",
    });
  const owners = nodes.filter(isRunning).map(({ id }) => id);
  const left = asked.find((id) => !owners.includes(id));
  if (left === undefined || owners.length === 0) return;
  throw new Failure("CONFLICT", `That snapshot is on ${left}, and ${name} runs on ${someOf(owners)}.`, {
    remedy: `Nothing was changed. Move ${name} to ${left} first, and then restore it.`,
  });
}

/** The revision that was that very release, else the last of its bundle that worked there, else the bundle. */
async function stepTo(
  call: StackCall,
  stack: Stack,
  node: RunningNode,
  { sha, release_id: release }: Asked,
): Promise<Good> {
  const { tx, envId } = call;
  if (sha === null) return { revision: node.spec.revision, release: null };
  const past = pastOf(node).filter((entry) => isOfBundle(entry, sha));
  const [revision] = past.findLast((entry) => entry[3] === release) ?? past.findLast(isProven) ?? past.at(-1) ?? [];
  await loadRevisions(tx.db, stack, revision === undefined ? [] : [revision]);
  if (revision !== undefined && stack.revisions.get(revision)?.sha === sha) return { revision, release };
  // What the hub lacks can only be a release that the node has kept.
  return { sha: (await findBundle(tx.db, envId, sha)) ? await publishedSha(call, sha) : sha, release };
}
