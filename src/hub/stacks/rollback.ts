import { Failure } from "../../core/failure.ts";
import { SHA } from "../../core/names.ts";
import { shortSha, someOf } from "../../core/text.ts";
import type { ChangeResult, RollbackRequest } from "../../protocol/operator.ts";
import { digestOf, type Entry, type Good, isOfBundle, isProven, lastGood, pastOf } from "../reconcile/past.ts";
import { withEarlierPins } from "../reconcile/pins.ts";
import { type Cause, reconcile } from "../reconcile/reconcile.ts";
import { follower, type Goal, runs, type Target } from "../reconcile/spec.ts";
import { nextGeneration, type Stack } from "../reconcile/stack.ts";
import { loadRevisions, revisionOf } from "../reconcile/stored-revisions.ts";
import { undoVars } from "../reconcile/undo-vars.ts";
import { revisionFor } from "../reconcile/vars.ts";
import { overrule } from "../rollouts/begin.ts";
import { attemptAt, provenRelease, runsSpec, type StatusRecord } from "../status/status.ts";
import { requireManifest } from "../store/lookup.ts";
import { hasGates } from "../waits.ts";
import {
  announceChange,
  idsOf,
  isRunning,
  openPublished,
  type RunningNode,
  redirect,
  type StackCall,
  selectRunning,
  shasOf,
} from "./change.ts";

export async function rollback(call: StackCall, request: RollbackRequest): Promise<ChangeResult> {
  let stack = await openPublished(call);
  const { nodes: selected, warnings } = selectRunning(stack, request);
  const to = request.to === undefined ? undefined : await publishedSha(call, request.to);
  const admitted = stack.spec.rollout?.admitted ?? {};
  const aborted = await overrule(call, "rollback");
  if (aborted) {
    warnings.push(`Aborted rollout ${aborted}; the nodes that it reached go back, or down.`);
    stack = await openPublished(call);
  }
  const ids = new Set(idsOf(selected));
  const running = stack.nodes.filter(({ id }) => ids.has(id)).filter(isRunning);
  // The abort has taken these one step back already.
  const returned = new Set(running.filter(({ id }) => !to && Object.hasOwn(admitted, id)));
  const isExplicit = to !== undefined || request.nodes.length > 0;
  const aimed = isExplicit
    ? running.filter((node) => !returned.has(node))
    : aborted
      ? []
      : ofLastChange(stack, running);

  const steps = await stepsFor(call, stack, aimed, to);
  const stuck = idsOf(aimed.filter(({ id }) => !steps.has(id)));
  if (stuck.length > 0) {
    const fact = `The hub knows no earlier healthy release of ${stack.name} on ${someOf(stuck)}.`;
    const remedy = "Name one from `tugd history` with --to, or take the stack down.";
    if (steps.size === 0 && !aborted) throw new Failure("CONFLICT", fact, { remedy });
    warnings.push(`${fact} ${remedy}`);
  }
  if (steps.size > 0) warnings.push(...(await takeBack(call, stack, request, steps)));

  const back = new Set([...steps.keys(), ...idsOf([...returned])]);
  const nodes = stack.nodes.filter(({ id }) => back.has(id));
  const generation = nodes.reduce((first, { spec }) => Math.min(first, spec?.generation ?? first), stack.generation);
  const shas = [...new Set(nodes.map(({ spec }) => shortSha(spec?.sha ?? "")))];
  const what = `Rolled back${shas.length > 0 ? ` to ${someOf(shas)}` : ""}`;
  return announceChange(call, "stack.rolled_back", what, {
    generation,
    rollout_id: null,
    nodes: shasOf(nodes),
    warnings,
  });
}

/** Points each node at its step, and the stored vars at what that has. Gives the warnings. */
export async function takeBack(
  call: StackCall,
  stack: Stack,
  request: RollbackRequest,
  steps: ReadonlyMap<string, Good>,
  data?: Cause["data"],
): Promise<string[]> {
  const { tx, caller } = call;
  const cause = { kind: "rollback", actor: caller.name, caller, named: request.nodes } as const;
  const targets = await targetsFor(call, stack, request, steps);
  await reconcile(tx, stack, { ...stack.spec, targets }, { ...cause, data });
  const undone = await undoVars(tx, stack, new Set(steps.keys()), cause);
  return undone.length > 0 ? [`These vars have their earlier values again: ${someOf(undone)}.`] : [];
}

/** A plain rollback undoes the latest publish or `var set`, and leaves alone the nodes which that did not reach. */
function ofLastChange(stack: Stack, nodes: readonly RunningNode[]): readonly RunningNode[] {
  // A rollback that no node has carried out yet is repeated, not followed by another on the other nodes.
  const newest = nodes.reduce((at, { spec }) => Math.max(at, spec.issued), 0);
  const latest = nodes.filter(({ spec }) => spec.issued === newest);
  if (newest > 0 && latest.every((node) => node.spec.terms.retained && !hasArrived(node))) return latest;

  const revisions = [...new Set(nodes.map(({ spec }) => spec.revision))].map((id) => revisionOf(stack, id));
  const [last] = revisions.sort((a, b) => Math.max(b.published, b.varsSet) - Math.max(a.published, a.varsSet));
  if (!last) return [];
  return nodes.filter(({ spec }) =>
    last.varsSet > 0 ? revisionOf(stack, spec.revision).varsSet === last.varsSet : spec.sha === last.sha,
  );
}

function hasArrived({ spec, applied }: RunningNode): boolean {
  return applied?.generation === spec.generation;
}

/** Where each node goes. One with no past of its own goes with the others, if they all go the same way. */
async function stepsFor(
  { tx }: StackCall,
  stack: Stack,
  nodes: readonly RunningNode[],
  to: string | undefined,
): Promise<Map<string, Good>> {
  const key = { env_id: stack.envId, stack: stack.name };
  const held = new Set(
    (
      await tx.db
        .selectFrom("bundles")
        .select("sha")
        .where((eb) => eb.and(key))
        .execute()
    ).map(({ sha }) => sha),
  );
  const applied = await tx.db
    .selectFrom("applied_releases")
    .select(["node_id", "generation", "release_id"])
    .where((eb) => eb.and(key))
    .execute();
  const releases = new Map(
    applied.map(({ node_id, generation, release_id }) => [`${node_id} ${generation}`, release_id]),
  );
  await loadRevisions(
    tx.db,
    stack,
    nodes.flatMap(({ spec }) => spec.past.map(([revision]) => revision)),
  );

  const steps = new Map<string, Good>();
  const newImages = (node: RunningNode): string | undefined => {
    const isLatest = !to && revisionOf(stack, node.spec.revision).varsSet === 0 && node.runningSha === node.spec.sha;
    return isLatest ? node.status.previous_release_id : undefined;
  };
  // A publish of the bundle that runs can bring new images. Where it moved no tag, going back by a whole bundle would undo more than it did.
  const unreached = (node: RunningNode): Good | undefined => (to ? undefined : beforePendingImages(stack, node));
  const republished = new Set(nodes.filter((node) => unreached(node) ?? newImages(node)).map(({ spec }) => spec.sha));
  const earlier = new Map<number, number>();
  const stepFor = async (node: RunningNode): Promise<Good | undefined> => {
    const [release, { revision, terms }] = [newImages(node), node.spec];
    if (!release) return undefined;
    // It is on its way there already.
    if (terms.retained?.release_id === release) return { revision, release };
    if (!earlier.has(revision)) earlier.set(revision, await withEarlierPins(tx, stack, revision));
    return { revision: earlier.get(revision) ?? revision, release };
  };
  for (const node of nodes) {
    const step = unreached(node) ?? (await stepFor(node));
    if (step) steps.set(node.id, step);
    if (republished.has(node.spec.sha)) continue;
    const past = pastOf(node)
      // A deploy that ended after its node was given the next one is proven only now.
      .map(
        ([revision, generation, digest, known]): Entry => [
          revision,
          generation,
          digest,
          known === undefined ? releases.get(`${node.id} ${generation}`) : known,
        ],
      )
      .filter((entry) => isProven(entry) && held.has(stack.revisions.get(entry[0])?.sha ?? ""));
    const entry = to ? past.findLast((one) => isOfBundle(one, to)) : stepBack(node, past);
    if (entry) steps.set(node.id, { revision: entry[0], release: entry[3] ?? null });
  }

  const ways = [...steps.values()].flatMap((step) => ("revision" in step ? step.revision : []));
  const [way] = ways;
  const isCommon = way !== undefined && new Set(ways.map((id) => revisionOf(stack, id).sha)).size === 1;
  for (const node of nodes.filter(({ id, spec }) => !steps.has(id) && !republished.has(spec.sha))) {
    const sha = to ?? ownRelease(node, node.status, held);
    if (isCommon) steps.set(node.id, { revision: way, release: null });
    else if (sha) steps.set(node.id, { sha, release: null });
  }
  return steps;
}

/** What runs on a node that has not got the same bundle's new images yet, or on which they failed. */
function beforePendingImages(stack: Stack, node: RunningNode): Good | undefined {
  const { spec, status, runningSha } = node;
  const { automatic, varsSet } = revisionOf(stack, spec.revision);
  const isHeldUp = automatic || hasGates(spec.terms) || attemptAt(spec, status)?.state === "failed";
  if (!isHeldUp || varsSet > 0 || runningSha !== spec.sha || runsSpec(spec, status)) return undefined;
  const good = lastGood(node, status);
  const running = good && "revision" in good ? stack.revisions.get(good.revision) : undefined;
  return running && running.images !== spec.terms.images ? good : undefined;
}

/** The last entry, unless the node is on that one already. So a rollback that is still pending is repeated. */
function stepBack({ spec, applied, runningSha }: RunningNode, past: readonly Entry[]): Entry | undefined {
  const [, generation, digest] = past.at(-1) ?? [];
  const isThere =
    digest === digestOf(spec) && runningSha === spec.sha && (applied?.generation === generation || generation === 0);
  return isThere ? past.findLast((entry) => entry[2] !== digest) : past.at(-1);
}

/** Before its first publish a node may have run an adopted project, or a folder applied by hand. Only it has that. */
function ownRelease(
  { spec }: RunningNode,
  status: StatusRecord | undefined,
  held: ReadonlySet<string>,
): string | undefined {
  const sha = [provenRelease(status)?.sha, status?.previous_sha].find((known) => known && known !== spec.sha);
  return sha && SHA.test(sha) && !held.has(sha) ? sha : undefined;
}

/** Nodes that join later must not get what was just rolled back. */
async function targetsFor(
  { tx }: StackCall,
  stack: Stack,
  request: RollbackRequest,
  steps: ReadonlyMap<string, Good>,
): Promise<readonly Target[]> {
  const back = {
    withSecrets: false,
    releases: Object.fromEntries([...steps].map(([id, { release }]) => [id, release])),
  };
  const follows = follower(stack.spec.targets);
  const goals = new Map<string, Goal>();
  const later = new Map<Target["revision"] | string, Goal>();
  for (const node of stack.nodes.filter(isRunning)) {
    const step = steps.get(node.id);
    if (!step) continue;
    const revision = await revisionFor(tx, stack, step);
    const goal = { revision, at: nextGeneration(stack), allowRollback: true, back };
    goals.set(node.id, goal);
    const { sha, privileged } = revisionOf(stack, revision);
    if (privileged === "unknown") continue;
    later.set(follows(node).revision, goal);
    if (sha !== node.spec.sha) later.set(node.spec.sha, goal);
  }
  const [first] = later.values();
  return redirect(stack, request, goals, (target) => {
    if (!runs(target)) return undefined;
    return request.to ? first : (later.get(target.revision) ?? later.get(revisionOf(stack, target.revision).sha));
  });
}

/** Only what was published before: a rollback passes a freeze, so it must not bring in anything new. */
export async function publishedSha({ tx, envId, stack }: StackCall, prefix: string): Promise<string> {
  const rows = await tx.db
    .selectFrom("changes")
    .select("sha")
    .distinct()
    .where((eb) => eb.and({ env_id: envId, stack }))
    .where("sha", "like", `${prefix}%`)
    .execute();
  const [sha, another] = rows.map((row) => row.sha);
  const remedy = `\`tugd history ${stack} --env ${envId}\` lists the shas.`;
  if (!sha) throw new Failure("NOT_FOUND", `No bundle ${prefix} of ${stack} was published to ${envId}.`, { remedy });
  if (another) throw new Failure("CONFLICT", `More than one sha starts with ${prefix}.`, { remedy });
  await requireManifest(tx.db, envId, sha);
  return sha;
}
