import { LIMITS_FEATURE } from "../../bundle/features.ts";
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha, someOf } from "../../core/text.ts";
import { ADOPTED_SUFFIX } from "../../protocol/checkin.ts";
import type { ChangeResult, PublishRequest, RefreshRequest } from "../../protocol/operator.ts";
import type { Change } from "../area.ts";
import { notePublished, refuseForeignSecrets } from "../auth/limited-inputs.ts";
import { requireFeatures } from "../nodes/agent-features.ts";
import { selectNodes } from "../nodes/select.ts";
import { assign, type NodeOrder, setTarget } from "../reconcile/assign.ts";
import { refuseUnreadable } from "../secrets/publish-check.ts";
import type { Db } from "../store/transaction.ts";
import { NEVER_APPLIED } from "./applied-releases.ts";
import {
  conclude,
  reachedBy,
  reapply,
  requirePrivilege,
  type StackCall,
  selectRunning,
  shapeChange,
  takeChange,
  wishOf,
} from "./change.ts";
import { frozenFailure, isFrozen } from "./freeze.ts";
import { requireManifest } from "./lookup.ts";

export async function publish(call: StackCall, request: PublishRequest): Promise<ChangeResult> {
  const { hub, tx, envId, stack } = call;
  const { sha, allow_rollback: allowRollback, pull } = request;
  const { change, warnings } = await planPublish(call, request, await requireManifest(tx.db, envId, sha));
  const orders = change.nodeIds.map((nodeId): NodeOrder => ({ nodeId, action: "apply", sha, allowRollback, pull }));
  const rolloutId = await takeChange(hub, tx, change);
  const generation = rolloutId ? null : await assign(tx, change, orders);
  if (generation !== null && change.laterLabels) {
    await setTarget(tx, { envId, stack, labels: change.laterLabels, sha, generation, allowRollback });
  }
  return conclude(call, "stack.published", `Published ${shortSha(sha)}`, { orders, generation, rolloutId, warnings });
}

/** The nodes that a publish would reach, or the reason why it is refused. */
export async function planPublish(
  call: StackCall,
  request: PublishRequest,
  manifest: Pick<Manifest, "stack" | "allow_privileged" | "allow_rollback" | "requires"> &
    Partial<Pick<Manifest, "entries">>,
): Promise<{ change: Change; warnings: string[] }> {
  const { hub, tx, envId, stack } = call;
  if (manifest.stack !== stack) throw new Failure("INPUT_INVALID", `That bundle is not one of ${stack}.`);
  requirePrivilege(call.caller, manifest);
  if (await isFrozen(tx.db, envId, stack)) throw frozenFailure(envId, stack);
  await refuseForeignSecrets(tx.db, call, manifest.entries ?? []);
  const isLimited = await notePublished(call, request.sha);
  const selected = await selectNodes(tx.db, envId, stack, request);
  const change = await shapeChange(hub, tx, {
    ...wishOf(call, "publish", selected.nodeIds),
    sha: request.sha,
    request,
    laterLabels: request.nodes.length === 0 ? request.labels : undefined,
  });
  await requireFeatures(tx.db, change.nodeIds, manifest.requires ?? []);
  if (request.pull) await requireFeatures(tx.db, change.nodeIds, ["pull"]);
  if (isLimited) await requireFeatures(tx.db, change.nodeIds, [LIMITS_FEATURE]);
  await refuseUnreadable(hub, tx, change, manifest.entries ?? []);
  if (!request.allow_rollback && !manifest.allow_rollback) await refuseRollback(tx.db, change, request.sha);
  const warnings = [...selected.warnings];
  if (change.nodeIds.length === 0) {
    warnings.push(
      `No node of ${envId} matches${change.laterLabels ? " yet; those that come to match will get it" : ""}.`,
    );
  }
  return { change, warnings };
}

/** The node's own rule, applied to what it has reported, so that the operator hears of it at once. */
async function refuseRollback(db: Db, change: Change, sha: string): Promise<void> {
  const superseded = await db
    .selectFrom("applied_releases as old")
    .innerJoin("applied_releases as later", (join) =>
      join
        .onRef("later.node_id", "=", "old.node_id")
        .onRef("later.stack", "=", "old.stack")
        .onRef("later.position", ">", "old.position"),
    )
    .leftJoin("node_stacks as o", (join) =>
      join.onRef("o.node_id", "=", "old.node_id").onRef("o.stack", "=", "old.stack"),
    )
    .select(["old.node_id", "o.running_sha", "later.release_id"])
    .distinct()
    .where("old.env_id", "=", change.envId)
    .where("old.stack", "=", change.stack)
    .where("old.sha", "=", sha)
    .where("old.position", ">", NEVER_APPLIED)
    .execute();
  const nodeIds = reachedBy(change, superseded)
    .filter((row) => row.running_sha !== sha && !row.release_id?.endsWith(ADOPTED_SUFFIX))
    .map((row) => row.node_id);
  if (nodeIds.length === 0) return;
  throw new Failure(
    "ROLLBACK_REFUSED",
    `${shortSha(sha)} ran on ${someOf([...new Set(nodeIds)].sort())} before, and another bundle came after it.`,
    {
      remedy: "To go back to it, publish with --allow-rollback, or use `tugd rollback`.",
    },
  );
}

/** A new generation of the same bundles, so that nodes read their secrets again. */
export async function refresh(call: StackCall, request: RefreshRequest): Promise<ChangeResult> {
  const { hub, tx, envId, stack } = call;
  if (await isFrozen(tx.db, envId, stack)) throw frozenFailure(envId, stack);
  const { running, warnings } = await selectRunning(call, request);
  const change = await shapeChange(hub, tx, {
    ...wishOf(
      call,
      "refresh",
      running.map((row) => row.node_id),
    ),
    request,
  });
  const orders = reachedBy(change, running).map(reapply);
  const rolloutId = await takeChange(hub, tx, change);
  const generation = rolloutId ? null : await assign(tx, change, orders);
  return conclude(call, "stack.refreshed", "Refreshed", { orders, generation, rolloutId, warnings });
}
