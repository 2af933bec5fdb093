import { LIMITS_FEATURE, PINS_FEATURE } from "../../bundle/features.ts";
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import { keptCommit } from "../../protocol/commit.ts";
import { commitLine } from "../../protocol/commit-text.ts";
import type { Pins } from "../../protocol/images.ts";
import type { ChangeResult, PublishRequest, RefreshRequest } from "../../protocol/operator.ts";
import { whoIs } from "../auth/caller.ts";
import { requireLayers } from "../bundles/layers.ts";
import { placementIn } from "../placement/follow.ts";
import { readPlacement } from "../placement/stored-state.ts";
import { frozenFailure } from "../reconcile/in-use.ts";
import { addWithPins, fixedIn, lastToRun } from "../reconcile/pins.ts";
import { refuseCycle, withRules } from "../reconcile/rules.ts";
import { follower, type Goal, type Rules, runs, type Target } from "../reconcile/spec.ts";
import { nextGeneration, openStack, type Stack } from "../reconcile/stack.ts";
import { addRevision, revisionOf } from "../reconcile/stored-revisions.ts";
import { revisionNow } from "../reconcile/vars.ts";
import { makeWay, requireNoRollout } from "../rollouts/begin.ts";
import { notePublished, refuseOthersSecrets } from "../secrets/limited-inputs.ts";
import { refuseUnreadable } from "../secrets/publish-check.ts";
import { requireFeatures } from "../status/agent-features.ts";
import { waitNotes } from "../waits.ts";
import {
  announceChange,
  carryOut,
  idsOf,
  openPublished,
  redirect,
  type StackCall,
  selectRunning,
  shasOf,
} from "./change.ts";
import { reachOf, type Scope } from "./reach.ts";
import { commitToKeep, judgeRollback } from "./unwanted-rollback.ts";

/** What a publish needs of its bundle's manifest. A dry run has uploaded none, and brings this along. */
export type Published = Pick<
  Manifest,
  "stack" | "allow_privileged" | "allow_rollback" | "requires" | "vars" | "entries" | "needs" | "images" | "shipped"
>;

/** What a sync or a promotion adds to a publish. */
export interface Circumstances {
  /** In place of the request's selection. */
  readonly scope?: Scope | undefined;
  /** It is known to be the latest, even where the commits do not tell. */
  readonly isLatest?: boolean | undefined;
  /** The bundle comes from a token that is limited to stacks, and not from the caller. */
  readonly isLimited?: boolean | undefined;
  /** In place of the stack's. */
  readonly rules?: Rules | undefined;
  /** The digests that its tags are to mean. */
  readonly pins?: Pins | undefined;
  /** More changes follow, so what its nodes wait for is not yet known. */
  readonly isOneOfMany?: boolean | undefined;
}

export async function publish(
  call: StackCall,
  request: PublishRequest,
  manifest: Published,
  more: Circumstances = {},
): Promise<ChangeResult> {
  const { hub, tx, caller, envId } = call;
  const { sha, allow_rollback: allowRollback, pull, waves, lockstep, commit, now } = request;
  if (manifest.stack !== call.stack) throw new Failure("INPUT_INVALID", `That bundle is not one of ${call.stack}.`);
  if (manifest.allow_privileged && !caller.privileged) {
    throw new Failure(
      "FORBIDDEN",
      `${manifest.stack} has \`allow_privileged\`, which ${whoIs(caller)} may not deploy.`,
      {
        remedy: "Use a token that was made with `tugd token create --privileged`.",
      },
    );
  }
  await makeWay(call);
  const opened = await openStack(tx, envId, call.stack);
  // A plan can place a stack before the hub has a spec of it.
  const placement = placementIn(await readPlacement(tx.db, envId), call.stack);
  const spec = more.rules ? withRules(tx, opened, more.rules, caller) : opened.spec;
  const stack: Stack = { ...opened, spec: { ...spec, placement } };
  if (stack.spec.frozen) throw frozenFailure(envId, stack.name);
  await refuseOthersSecrets(tx.db, call, manifest.entries);
  const isLimited = await notePublished(call, sha, more.isLimited);
  await requireNoRollout(call);

  if (manifest.shipped) await requireLayers(tx, call, caller, manifest.shipped);

  const at = nextGeneration(stack);
  const content = {
    ...(await revisionNow(tx.db, stack, sha, manifest)),
    published: at,
    pull,
    commit: commit && keptCommit(commitToKeep(stack, sha, commit)),
    follows: lastToRun(stack),
    strategy: (waves || lockstep) && { waves, lockstep },
  };
  const revision = await addWithPins(tx, stack, content, more.pins);
  const reach = reachOf(stack, request, { revision, at, allowRollback, now }, caller, more.scope);
  const { replicas, nodeIds, warnings } = reach;
  const features = [...(manifest.requires ?? []), ...(pull ? ["pull"] : []), ...(isLimited ? [LIMITS_FEATURE] : [])];
  if (Object.keys(fixedIn(more.pins ?? {})).length > 0) features.push(PINS_FEATURE);
  await requireFeatures(tx.db, nodeIds, features);
  await refuseUnreadable(hub, tx, { envId, stack: stack.name, nodeIds }, manifest.entries);
  const arrival = { id: revision, sha, commit, isLatest: more.isLatest };
  const isNewer =
    !allowRollback && !manifest.allow_rollback && (await judgeRollback(tx.db, stack, new Set(nodeIds), arrival));
  const targets = reach.targets.map((one) => (isNewer && one.at === at ? { ...one, allowRollback: true } : one));

  const start = { kind: "publish", sha, targets, replicas, nodeIds, named: request.nodes, waves, lockstep } as const;
  const carried = await carryOut(call, stack, start);
  for (const need of await refuseCycle(tx, stack))
    warnings.push(`${stack.name} needs ${need}, which has not been published to ${envId}.`);
  if (!more.isOneOfMany) warnings.push(...(await waitNotes(hub, tx.db, stack)));
  const nodes = nodeIds.map((node_id) => ({ node_id, sha }));
  const what = `Published ${shortSha(sha)}${commit ? ` (commit ${commitLine(commit)})` : ""}`;
  return announceChange(call, "stack.published", what, { ...carried, nodes, warnings });
}

/** New revisions of the same bundles and vars, so that nodes read their secrets again, and with `pull` their tags. */
export async function refresh(call: StackCall, request: RefreshRequest): Promise<ChangeResult> {
  if (request.pull) await makeWay(call);
  const stack = await openPublished(call);
  if (stack.spec.frozen) throw frozenFailure(call.envId, stack.name);
  const { nodes, warnings } = selectRunning(stack, request);
  await requireNoRollout(call);

  const at = nextGeneration(stack);
  const follows = follower(stack.spec.targets);
  const renewed = new Map<Target["revision"], number>();
  for (const { revision } of nodes.map(follows).filter(runs)) {
    if (renewed.has(revision)) continue;
    const content = { ...revisionOf(stack, revision), refreshed: at };
    // To nodes and to a rollback, taking new images is a publish of the same bundle.
    const pulling = { ...content, published: at, varsSet: 0, pull: true, follows: revision, automatic: undefined };
    renewed.set(
      revision,
      await (request.pull ? addWithPins(call.tx, stack, pulling) : addRevision(call.tx, stack, content)),
    );
  }
  if (request.pull) await requireFeatures(call.tx.db, idsOf(nodes), ["pull"]);
  const goalFor = ({ revision, allowRollback }: Target): Goal | undefined =>
    renewed.has(revision)
      ? { revision: renewed.get(revision) ?? null, at, allowRollback, now: request.now }
      : undefined;
  const goals = new Map(nodes.map((node) => [node.id, goalFor(follows(node)) ?? follows(node)]));
  const carried = await carryOut(call, stack, {
    kind: "refresh",
    targets: redirect(stack, request, goals, goalFor),
    replicas: stack.spec.replicas,
    nodeIds: idsOf(nodes),
    named: request.nodes,
    waves: request.waves,
  });
  warnings.push(...(await waitNotes(call.hub, call.tx.db, stack)));
  return announceChange(call, "stack.refreshed", request.pull ? "Refreshed with --pull" : "Refreshed", {
    ...carried,
    nodes: shasOf(nodes),
    warnings,
  });
}
