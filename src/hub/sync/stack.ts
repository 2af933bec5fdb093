// Brings one stack's spec in line with its entry: by a publish, or with other nodes for the revision that it has.
import { Failure } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import type { PublishRequest } from "../../protocol/operator.ts";
import type { DeclaredStack, Entry, SyncRequest } from "../../protocol/sync.ts";
import { deviationsOf, giver, wisher, withinPlan } from "../declared/compare.ts";
import type { EnvState } from "../declared/state.ts";
import { frozenFailure } from "../reconcile/in-use.ts";
import { reconcile, requireMayDeploy } from "../reconcile/reconcile.ts";
import { varsFor } from "../reconcile/revision.ts";
import { setRules } from "../reconcile/rules.ts";
import { follower, type Goal, pin, type Rules, runs, type Target } from "../reconcile/spec.ts";
import { nextGeneration, openStack, type Stack } from "../reconcile/stack.ts";
import { revisionOf } from "../reconcile/stored-revisions.ts";
import { withVarsNow } from "../reconcile/vars.ts";
import { requireNoRollout } from "../rollouts/begin.ts";
import { announceChange, carryOut, idsOf, isRunning, type StackCall } from "../stacks/change.ts";
import { type Published, publish } from "../stacks/publish.ts";
import { reachOf, type Scope } from "../stacks/reach.ts";
import { refuseOutsidePlan } from "./vet.ts";

/** Nodes that leave a stack go down when its rollout completes, and so only once those that replace them are healthy. */
const ONE_WAVE = { sizes: "100%", bake_s: 0, max_failures: 0 };
const ABSENT: Goal = { revision: "absent", at: 0, volumes: "keep" };

export interface StackSync {
  readonly call: StackCall;
  readonly request: SyncRequest;
  /** The environment before the sync, and with its new labels, vars and plan. */
  readonly before: EnvState;
  readonly env: EnvState;
  readonly declared: DeclaredStack;
  /** An update of its images was aborted for this sync. It would count as failed, unless a publish brings it again. */
  readonly owesImages: boolean;
  manifest(): Promise<Published>;
}

export function rulesOf({ needs, window, images, waves }: Entry): Rules {
  return { needs, window, images, waves };
}

/** Gives the warnings of its publish, if it took one. */
export async function syncStack(sync: StackSync, whole: Entry): Promise<string[] | undefined> {
  const { call, request, env, before, owesImages } = sync;
  const { tx, envId, stack: name, caller } = call;
  refuseOutsidePlan(env, name, whole);
  const entry = withinPlan(env, name, whole);
  const deviations = deviationsOf(env, name, whole);
  const stack = await openStack(tx, envId, name);
  if (deviations.length === 0 && !owesImages) {
    if (!stack.isNew) await setRules(tx, stack, rulesOf(entry), caller);
    return undefined;
  }

  const [gave, wishes] = [giver(before, name), wisher(entry)];
  const members = stack.nodes.filter(
    (node) => !node.revoked && !node.released && !entry.lockstep?.witnesses.includes(node.id),
  );
  const ran = new Set(before.nodes.filter(gave).map(({ id }) => id));
  const leaving = members.filter((node) => isRunning(node) && !wishes(node));
  const arriving = members.filter((node) => wishes(node) && !ran.has(node.id));
  const staying = members.filter((node) => wishes(node) && ran.has(node.id));
  const isReplaced = leaving.length > 0 && arriving.length > 0 && staying.length < (entry.replicas ?? Infinity);
  if (isReplaced) refuseLeavingData(call, leaving, arriving);
  if (leaving.length > 0 && arriving.length + staying.length === 0) refuseSelectingNone(call, entry, leaving);

  const scope = await scopeOf(call, stack, entry, idsOf(leaving));
  const { sha, replicas, lockstep } = entry;
  const waves = entry.waves ?? (isReplaced && !lockstep ? ONE_WAVE : undefined);
  const { commit, now, force, allow_rollback } = request;
  const order = { sha, nodes: [], labels: {}, replicas, now, allow_rollback: Boolean(force || allow_rollback) };
  const kept = stack.nodes.filter(isRunning).find((node) => node.spec.sha === sha);
  if (kept && !owesImages && !deviations.some(({ nodeId, has, wants }) => nodeId && has && wants && has !== wants)) {
    await setRules(tx, stack, rulesOf(entry), caller);
    const goal = {
      revision: kept.spec.revision,
      at: kept.spec.issued || nextGeneration(stack),
      allowRollback: true,
      now,
    };
    await retarget(sync, stack, { ...order, waves: isReplaced ? (waves ?? ONE_WAVE) : undefined }, goal, scope);
    return undefined;
  }

  const strategy = members.some((node) => wishes(node) === sha) ? { waves, lockstep } : {};
  // Whoever types the command means this very file, while a job may be running late.
  const more = { scope, isLatest: !request.automatic, rules: rulesOf(entry), isOneOfMany: true };
  const published = await publish(call, { ...order, ...strategy, commit }, await sync.manifest(), more);
  const nodeIds = published.nodes.map(({ node_id }) => node_id);
  return [...published.warnings, ...(await unsetVars(sync, nodeIds))];
}

/** A misspelt label must not take a stack down everywhere. */
function refuseSelectingNone({ envId, stack }: StackCall, { targets }: Entry, leaving: Stack["nodes"]): void {
  const labels = targets.flatMap(({ labels = {}, down }) => (down ? [] : Object.entries(labels)));
  if (labels.length === 0) return;
  const wanted = someOf(labels.map((pair) => pair.join("=")));
  throw new Failure("FLEET_INVALID", `No node has ${wanted}, so it would go down on ${someOf(idsOf(leaving))}.`, {
    remedy: `Correct the labels or, if that is meant, first run \`tugd down ${stack} --env ${envId}\`.`,
  });
}

function refuseLeavingData({ envId, stack }: StackCall, leaving: Stack["nodes"], arriving: Stack["nodes"]): void {
  const from = leaving.find(({ status }) => status.data?.some(({ shared }) => !shared));
  if (!from) return;
  const places = (from.status.data ?? []).map(({ service, target }) => `${service} at ${target}`);
  const to = idsOf(arriving);
  throw new Failure(
    "DATA_MOVED",
    `It has data on ${from.id} (${someOf(places)}), which would not go with it to ${someOf(to)}.`,
    {
      remedy: `First run \`tugd move ${stack} --from ${from.id} --to ${to[0]} --env ${envId}\` or, to do without the data, \`tugd down ${stack} --node ${from.id} --env ${envId}\`.`,
    },
  );
}

/** The entry's targets. Beneath them, the nodes that it no longer has go down and keep their data. */
async function scopeOf({ tx }: StackCall, stack: Stack, entry: Entry, leaving: readonly string[]): Promise<Scope> {
  const earlier = new Map<string | undefined, Goal>();
  for (const { bundle } of entry.targets)
    if (bundle && bundle !== entry.sha && !earlier.has(bundle))
      earlier.set(bundle, await earlierGoal(tx, stack, bundle));
  const known = new Set(idsOf(stack.nodes.filter(({ revoked }) => !revoked)));
  return (goal) => [
    ...(leaving.length > 0 ? [{ ...ABSENT, nodes: leaving, pinned: true }] : []),
    ...entry.targets.flatMap(({ nodes, labels, bundle, down }): Target[] => {
      const selection = nodes ? { nodes: nodes.filter((id) => known.has(id)) } : { labels };
      return selection.nodes?.length === 0
        ? []
        : [{ ...(down ? ABSENT : (earlier.get(bundle) ?? goal)), ...selection }];
    }),
  ];
}

/** Only what the stack has had before, so that every bundle passes the checks of a publish. */
async function earlierGoal(tx: StackCall["tx"], stack: Stack, sha: string): Promise<Goal> {
  const had = stack.spec.targets.filter(runs).findLast(({ revision }) => revisionOf(stack, revision).sha === sha);
  const row = await tx.db
    .selectFrom("revisions as r")
    .innerJoin("bundles as b", (on) => on.onRef("b.env_id", "=", "r.env_id").onRef("b.sha", "=", "r.sha"))
    .select("r.id")
    .where((eb) => eb.and({ "r.env_id": stack.envId, "r.stack": stack.name, "r.sha": sha }))
    .orderBy("r.id", "desc")
    .executeTakeFirst();
  const id = had?.revision ?? row?.id;
  if (id) return { revision: await withVarsNow(tx, stack, id), at: had?.at ?? 0, allowRollback: true };
  throw new Failure("NOT_FOUND", `The hub has no earlier bundle ${shortSha(sha)} of it.`, {
    remedy: "Take `bundle` out of that target.",
  });
}

/** The nodes that keep their bundle are left alone, and new ones get the same revision, with its images. */
async function retarget(sync: StackSync, stack: Stack, order: PublishRequest, goal: Goal, scope: Scope): Promise<void> {
  const { call, before } = sync;
  const { tx, caller } = call;
  if (stack.spec.frozen) throw frozenFailure(stack.envId, stack.name);
  await requireNoRollout(call);
  const reach = reachOf(stack, order, goal, caller, scope);
  requireMayDeploy(
    stack,
    caller,
    reach.targets.map(({ revision }) => revision),
  );
  const [had, has] = [follower(stack.spec.targets), follower(reach.targets)];
  const running = stack.nodes.filter((node) => isRunning(node) && runs(has(node)));
  const targets = pin(reach.targets, running, had);
  const ran = new Set(before.nodes.filter(giver(before, stack.name)).map(({ id }) => id));
  const nodeIds = idsOf(stack.nodes.filter((node) => runs(has(node)) && !ran.has(node.id) && !node.released));
  const gone = idsOf(stack.nodes.filter((node) => isRunning(node) && !runs(has(node))));
  const { replicas } = reach;
  const { sha, waves } = order;
  const isUp = nodeIds.length > 0 || gone.length === 0;
  const cause = { kind: isUp ? "join" : "down", actor: caller.name, caller } as const;
  const carried =
    waves && nodeIds.length > 0
      ? await carryOut(call, stack, { kind: "publish", sha, targets, replicas, nodeIds, named: [], waves })
      : { ...(await reconcile(tx, stack, { ...stack.spec, targets, replicas }, cause)), rollout_id: null };
  const nodes = (isUp ? nodeIds : gone).map((node_id) => ({ node_id, sha: isUp ? sha : null }));
  const [kind, what] = isUp
    ? (["stack.up_ordered", "Ordered up"] as const)
    : (["stack.down_ordered", "Ordered down"] as const);
  announceChange(call, kind, what, { ...carried, nodes, warnings: [] });
}

async function unsetVars({ call, declared }: StackSync, nodeIds: readonly string[]): Promise<string[]> {
  const defaults = Object.entries(declared.defaults ?? {});
  if (defaults.length === 0) return [];
  const { revisions } = await openStack(call.tx, call.envId, call.stack, []);
  const latest = revisions.get(Math.max(...revisions.keys()));
  const values = nodeIds.map((id) => ({ id, vars: JSON.parse(latest ? varsFor(latest, id) : "{}") }));
  return defaults.flatMap(([name, instead]) => {
    const lacking = values.filter(({ vars }) => !Object.hasOwn(vars, name)).map(({ id }) => id);
    return lacking.length > 0 ? `${name} has no value for ${someOf(lacking)}, so ${instead}.` : [];
  });
}
