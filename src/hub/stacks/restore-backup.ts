// Brings a stack up on one node from a backup, with the release that wrote it. The hub never reads a repository: it is
// told what the backup records, and the node fetches the rest.
import { LIMITS_FEATURE } from "../../bundle/features.ts";
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { ChangeResult } from "../../protocol/operator.ts";
import { ownersOf } from "../../protocol/placement/ownership.ts";
import { passingRefusal, refusal } from "../../protocol/placement/refusals.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { utc } from "../../protocol/runs.ts";
import { type RestoreRequest, rotatedSince, shortId } from "../../protocol/stack-backup.ts";
import { isLimited } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { type Answered, ask, savingOf } from "../placement/authority.ts";
import { placementIn } from "../placement/follow.ts";
import { movedPlan, planMove } from "../placement/rules/move.ts";
import { isFenced, type PlacementState } from "../placement/rules/state.ts";
import { readPlacement } from "../placement/stored-state.ts";
import { writePins } from "../reconcile/pins.ts";
import { reconcile } from "../reconcile/reconcile.ts";
import type { VarValue } from "../reconcile/revision.ts";
import { withTarget } from "../reconcile/spec.ts";
import { nextGeneration, openStack, type Stack } from "../reconcile/stack.ts";
import { addRevision } from "../reconcile/stored-revisions.ts";
import { revisionNow } from "../reconcile/vars.ts";
import { requireNoRollout } from "../rollouts/begin.ts";
import { notePublished, refuseOthersSecrets } from "../secrets/limited-inputs.ts";
import { checkSecrets, refuseUnreadable } from "../secrets/publish-check.ts";
import { storeOf } from "../secrets/secret-changes.ts";
import { requireFeatures } from "../status/agent-features.ts";
import { readStatus } from "../status/status.ts";
import { requireManifest } from "../store/lookup.ts";
import { announceChange, isRunning, type StackCall, select } from "./change.ts";
import { inEnv } from "./dry-run.ts";

export const restoreRoute: Route = route(stackApi.restoreBackup, async ({ hub, caller, params, body }) => {
  const { env: envId, stack } = params;
  const manifest = await requireManifest(hub.db, envId, body.record.sha);
  if (manifest.stack !== stack || body.record.stack !== stack)
    throw new Failure("INPUT_INVALID", `That is not a backup of ${stack}.`);
  if (!manifest.backup) throw new Failure("CONFLICT", "That bundle has no `backup`, so it has written none.");
  const verdict = await checkSecrets(hub, envId, manifest.entries);
  const takeOver = await takingOver(hub, { envId, stack, actor: caller.name }, body);
  const result = await inEnv(hub, envId, body.dry_run, async (tx) => {
    // In one transaction, or the plan's new owner would be told to start with no data.
    if (takeOver && !(await takeOver(tx)))
      throw passingRefusal("The plan changed while the nodes were inspected.", "Try again.");
    return verdict(await restore({ hub, tx, caller, envId, stack }, body, manifest));
  });
  return { ...result, warnings: [...result.warnings, ...(await rotations(hub, envId, body, manifest))] };
});

/** For a placed stack that the plan does not give to the node: a save that gives it the instance of a fenced one. */
async function takingOver(
  hub: Hub,
  { envId, stack, actor }: { envId: string; stack: string; actor: string },
  { node, record }: RestoreRequest,
): Promise<Answered | undefined> {
  const { plan: seen } = await readPlacement(hub.db, envId);
  if (ownersOf(seen, stack)?.includes(node) ?? true) return undefined;
  const plan = (stored: PlacementState) => {
    const owners = ownersOf(stored.plan, stack) ?? [];
    const fenced = owners.filter((owner) => isFenced(stored, owner));
    const from = fenced.includes(record.node) ? record.node : fenced[0];
    if (from !== undefined) return movedPlan(stored.plan, planMove(stored, { service: stack, from, to: node }));
    throw refusal(
      `The plan gives ${stack} to node ${owners.join(", ")}, so on ${node} it would run twice.`,
      "Restore it there. If that node is dead, power it off and say so with `tugd node fence`.",
    );
  };
  return ask(hub, envId, savingOf(envId, { actor, plan, withoutData: true }), actor);
}

async function restore(call: StackCall, request: RestoreRequest, manifest: Manifest): Promise<ChangeResult> {
  const { hub, tx, caller, envId } = call;
  const { node, id, repository, record } = request;
  const { sha } = record;
  const placed = await readPlacement(tx.db, envId);
  const stack = await openStack(tx, envId, call.stack);
  const placement = placementIn(placed, stack.name);
  select(stack, { nodes: [node], labels: {} });
  if (placement && (placement.move || !placement.owners.includes(node)))
    throw passingRefusal(`${stack.name} is changing nodes.`, "Let that end, or cancel it.");
  const fenced = placement ? [] : await formerOwners(call, stack, placed, node);
  await refuseOthersSecrets(tx.db, call, manifest.entries);
  const isBundleLimited = await notePublished(call, sha, await wasLimited(call, sha));
  await requireNoRollout(call);
  await requireFeatures(tx.db, [node], [...(manifest.requires ?? []), ...(isBundleLimited ? [LIMITS_FEATURE] : [])]);
  await refuseUnreadable(hub, tx, { envId, stack: stack.name, nodeIds: [node] }, manifest.entries);

  const at = nextGeneration(stack);
  const now = await revisionNow(tx.db, stack, sha, manifest);
  const values = withRecorded(now.values, call, request, manifest);
  const revision = await addRevision(tx, stack, { ...now, values, published: at, images: at });
  await writePins(tx, stack, at, record.pins);
  // Should a fenced node come back, it takes down what it still has, and keeps its data.
  const cleared = withTarget(stack.spec.targets, { nodes: fenced, revision: "absent", at, volumes: "keep" });
  const targets = withTarget(cleared, { nodes: [node], revision, at, allowRollback: true, now: true });
  const data = new Map([[node, { restore_backup: { key: `hub ${at} ${tx.now}`, id, repository } }]]);
  const cause = { kind: "restore", actor: caller.name, caller, sha, named: [node], data } as const;
  const { generation } = await reconcile(tx, stack, { ...stack.spec, placement, targets }, cause);
  const what = `Restoring the backup ${shortId(id)} of ${utc(record.taken_at)}`;
  return announceChange(call, "stack.restored", what, {
    generation,
    rollout_id: null,
    nodes: [{ node_id: node, sha }],
    warnings: [],
  });
}

/** To restore a bundle is not to vouch for it. */
async function wasLimited({ tx, envId }: StackCall, sha: string): Promise<boolean> {
  const row = await tx.db
    .selectFrom("published")
    .select("limited")
    .where((eb) => eb.and({ env_id: envId, sha }))
    .executeTakeFirst();
  return row?.limited === 1;
}

/** The fenced nodes that had the stack. Refuses if the node is new to it while another may still run it. */
async function formerOwners(
  { tx, envId }: StackCall,
  stack: Stack,
  placed: PlacementState,
  node: string,
): Promise<string[]> {
  const rows = await tx.db
    .selectFrom("node_stacks")
    .select(["node_id", "status"])
    .where((eb) => eb.and({ env_id: envId, stack: stack.name }))
    .execute();
  const mayRun = rows.flatMap(({ node_id, status }) => {
    const { running, containers, given } = readStatus(status);
    const isRevoked = !stack.nodes.some((one) => one.id === node_id);
    return running || containers?.length || (isRevoked && given?.length) ? node_id : [];
  });
  const assigned = stack.nodes.filter(isRunning).map((one) => one.id);
  const others = [...new Set([...assigned, ...mayRun])].filter((id) => id !== node);
  const alive = others.filter((id) => !isFenced(placed, id));
  if (alive.length === 0 || assigned.includes(node)) return others.filter((id) => !alive.includes(id));
  throw new Failure("CONFLICT", `${stack.name} may be running on ${someOf(alive)}, so on ${node} it would run twice.`, {
    remedy: `If that node is dead, power it off and run \`tugd node fence ${alive[0]}\`. Else restore it there, or take it down there first.`,
  });
}

/** The vars as they were then, but for those that were set for this very node while another wrote the backup. */
function withRecorded(
  values: readonly VarValue[],
  { stack, caller }: StackCall,
  { node, record }: RestoreRequest,
  { vars: names }: Manifest,
): VarValue[] {
  const isOwn = (value: VarValue, name: string): boolean => value.node_id === node && value.name === name;
  const recorded = names.filter((name) => record.node === node || !values.some((value) => isOwn(value, name)));
  return [
    ...values.filter((value) => !recorded.some((name) => isOwn(value, name))),
    ...recorded.map((name) => {
      const value = Object.hasOwn(record.vars, name) ? (record.vars[name] ?? null) : null;
      const limited = isLimited(caller) || values.some((one) => one.name === name && one.limited);
      return { stack, node_id: node, name, value, ...(limited && { limited }) };
    }),
  ];
}

async function rotations(
  hub: Hub,
  envId: string,
  { record }: RestoreRequest,
  { entries }: Manifest,
): Promise<string[]> {
  const versions = new Map<string, number | undefined>();
  for (const entry of record.env_id === envId ? entries : []) {
    const found = await storeOf(hub)
      .read({ envId, path: entry.path }, entry.version ?? undefined)
      .catch(() => undefined);
    versions.set(entry.var, found?.version);
  }
  return rotatedSince(record, (name) => versions.get(name));
}
