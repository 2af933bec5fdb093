// `images: auto`: a tag that has moved becomes a revision like any other, and is taken back if it fails.
import { PINS_FEATURE } from "../../bundle/features.ts";
import { shortDigest, someOf } from "../../core/text.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import { addWithPins, fixedIn } from "../reconcile/pins.ts";
import { reconcile } from "../reconcile/reconcile.ts";
import { isUpdate } from "../reconcile/revision.ts";
import { follower, type Goal, pin, runs, type Target } from "../reconcile/spec.ts";
import { nextGeneration, type Stack } from "../reconcile/stack.ts";
import { loadRevisions } from "../reconcile/stored-revisions.ts";
import { announceChange, carryOut, idsOf, isRunning, shasOf } from "../stacks/change.ts";
import { requireFeatures } from "../status/agent-features.ts";
import { attemptAt, runsSpec } from "../status/status.ts";
import type { Tx } from "../store/transaction.ts";
import type { PinSet, Update } from "./sets.ts";

/** Whoever chose `images: auto` had the right to deploy the bundle. */
const HUB: OperatorCaller = { kind: "operator", name: "hub", role: "admin", envs: [], stacks: [], privileged: true };

/** Gives the nodes of each set a revision with its updates. The stack must be neither frozen nor rolling out. */
export async function takeUpdates(
  hub: Hub,
  tx: Tx,
  stack: Stack,
  updates: ReadonlyMap<PinSet, readonly Update[]>,
): Promise<void> {
  const at = nextGeneration(stack);
  const had = follower(stack.spec.targets);
  const ids = new Set([...updates.keys()].map(({ revision }) => revision.id));
  const nodes = stack.nodes.filter(
    (node) => isRunning(node) && !node.released && ids.has(had(node).revision as number),
  );
  if (nodes.length === 0) return;
  await requireFeatures(tx.db, idsOf(nodes), [PINS_FEATURE]);

  const renewed = new Map<Goal["revision"], number>();
  for (const [{ revision, pins }, taken] of updates) {
    const hasRun = stack.nodes.some(({ spec, status }) => spec?.revision === revision.id && runsSpec(spec, status));
    const follows = isUpdate(revision) && !hasRun ? revision.follows : revision.id;
    const content = { ...revision, published: at, varsSet: 0, pull: undefined, automatic: true, follows };
    const moved = Object.fromEntries(taken.map(({ tag, digest }) => [tag, { digest }]));
    renewed.set(revision.id, await addWithPins(tx, stack, content, { ...fixedIn(pins), ...moved }));
  }
  const targets = stack.spec.targets.map((target): Target => {
    const revision = renewed.get(target.revision);
    return revision ? { ...target, revision, at, now: undefined, back: undefined } : target;
  });
  const [first, ...others] = [...updates.keys()].map(({ revision }) => revision);
  const waves = stack.spec.rules?.waves ?? first?.strategy?.waves;
  const lockstep = waves || others.length > 0 ? undefined : first?.strategy?.lockstep;
  const call = { hub, tx, caller: HUB, envId: stack.envId, stack: stack.name };
  // Naming the nodes is the way to choose the canary.
  const reached = new Set(idsOf(nodes));
  const named = targets.flatMap((target) => (target.at === at && target.nodes) || []).filter((id) => reached.has(id));
  const carried = await carryOut(call, stack, {
    kind: "refresh",
    sha: others.length > 0 ? undefined : first?.sha,
    targets: pin(
      targets,
      stack.nodes.filter(({ released }) => released),
      had,
    ),
    replicas: stack.spec.replicas,
    nodeIds: [...new Set([...named, ...reached])],
    named: [],
    waves,
    lockstep,
  });
  const names = [...new Set([...updates.values()].flat().map(({ tag, digest }) => `${tag} to ${shortDigest(digest)}`))];
  announceChange(call, "image.updated", `Updating ${someOf(names)}`, {
    ...carried,
    nodes: shasOf(nodes),
    warnings: [],
  });
}

/** Takes back an update that has failed on a node. A rollout does that by itself, so this is for one with none. */
export async function revertFailed(tx: Tx, stack: Stack, { revision }: PinSet): Promise<void> {
  const nodes = stack.nodes.filter(isRunning).filter(({ spec }) => spec.revision === revision.id);
  // A node that joins later, or goes back to it, fails for reasons of its own.
  const failed = nodes.filter(
    ({ spec, status }) => spec.generation === revision.published && attemptAt(spec, status)?.state === "failed",
  );
  const { follows = 0, strategy } = revision;
  await loadRevisions(tx.db, stack, [follows]);
  // Failures that waves have tolerated are no reason to undo them afterwards.
  const tolerated = (stack.spec.rules?.waves ?? strategy?.waves)?.max_failures ?? 0;
  const isTolerated = failed.length <= tolerated && failed.length < nodes.length;
  if (isTolerated || !isUpdate(revision) || !stack.revisions.has(follows)) return;

  const kept = nodes.flatMap(({ id, spec }) => {
    const release = spec.past.findLast(([one]) => one === follows)?.[3];
    return release ? [[id, release] as const] : [];
  });
  const back = { withSecrets: false, releases: Object.fromEntries(kept) };
  const goal = { revision: follows, at: nextGeneration(stack), back };
  const targets = stack.spec.targets.map((one) =>
    runs(one) && one.revision === revision.id ? { ...one, ...goal } : one,
  );
  // Where it came up and has run a job, the image before may not understand the data any more.
  const staying = nodes.filter(({ spec, status }) => runsSpec(spec, status) && status.running?.one_way);
  const spec = { ...stack.spec, targets: pin(targets, staying, follower(stack.spec.targets)) };
  await reconcile(tx, stack, spec, { kind: "rollback", actor: HUB.name });
  const left = staying.length > 0 ? ` It stays on ${someOf(idsOf(staying))}, where it has changed the data.` : "";
  const detail = `The update failed on ${someOf(idsOf(failed))}, and was taken back. It is not tried again.${left}`;
  tx.event({ actor: HUB.name, envId: stack.envId, stack: stack.name, kind: "image.reverted", detail });
}
