import type { RolloutOutcome } from "../../protocol/rollouts/operator.ts";
import { hasEnded } from "../checkin/status.ts";
import type { Hub } from "../hub.ts";
import { selectNodes } from "../nodes/select.ts";
import {
  assign,
  assignmentsOf,
  keepReleased,
  type NodeOrder,
  reinstate,
  setTarget,
  unassign,
} from "../reconcile/assign.ts";
import { markWithdrawn } from "../stacks/applied-releases.ts";
import type { Tx } from "../store/transaction.ts";
import { returnMs } from "./clock-jumps.ts";
import { append, readLog } from "./log.ts";
import { isDiverted, isReached, type Observed, observe } from "./observe.ts";
import { placementOf } from "./placement.ts";
import { amend, announce, listNodes, saveMembers, settingsOf, wakeNodes } from "./records.ts";
import type { RolloutRow } from "./tables.ts";

export interface Stop {
  readonly outcome: Exclude<RolloutOutcome, "completed">;
  readonly actor: string;
  readonly reason: string;
}

export async function complete(hub: Hub, tx: Tx, rollout: RolloutRow, reason: string): Promise<void> {
  await closeLog(tx, rollout, true, reason);
  const members = await observe(hub, tx.db, rollout);
  // Their assignments no longer show it later, and nothing has shown that the release is healthy on them.
  const lost = members.filter((seen) => isDiverted(seen) && !seen.failure);
  await saveMembers(
    tx,
    rollout,
    lost.map(({ member }) => ({ ...member, generation: null })),
  );
  await includeLatecomers(tx, rollout, members);
  const behind = await instancesBehind(tx, rollout);
  const detail = behind.length > 0 ? `${reason} It did not reach the instances on ${listNodes(behind)}.` : reason;
  await amend(tx, rollout, { outcome: "completed", detail, ended_at: tx.now, deadline_at: null, paused_at: null });
  announce(tx, rollout, { actor: "hub", kind: "rollout.completed", detail });
}

/** Such as those that the plan has added meanwhile. */
async function instancesBehind(tx: Tx, rollout: RolloutRow): Promise<string[]> {
  if (!rollout.sha || (await placementOf(tx, rollout)).digest === null) return [];
  const assignments = await assignmentsOf(tx.db, rollout.env_id, rollout.stack);
  return assignments.flatMap(({ node_id, sha }) => (sha && sha !== rollout.sha ? node_id : []));
}

/** The bundle is now the one for nodes that join, and for those that joined, or came back, while it rolled out. */
async function includeLatecomers(tx: Tx, rollout: RolloutRow, members: readonly Observed[]): Promise<void> {
  const { env_id: envId, stack, sha, generation, actor } = rollout;
  const { later_labels: labels, allow_rollback: allowRollback, pull } = settingsOf(rollout);
  if (!labels || !sha || (await placementOf(tx, rollout)).digest !== null) return;
  await setTarget(tx, { envId, stack, labels, sha, generation, allowRollback });
  const served = new Set(
    members.filter((seen) => seen.member.witness || isReached(seen)).map(({ member }) => member.node_id),
  );
  const { nodeIds } = await selectNodes(tx.db, envId, stack, { nodes: [], labels });
  const orders = nodeIds
    .filter((nodeId) => !served.has(nodeId))
    .map((nodeId): NodeOrder => ({ nodeId, action: "apply", sha, allowRollback, pull }));
  if (orders.length > 0) await assign(tx, { envId, stack, kind: "join", actor }, orders);
}

/** Stops a rollout and undoes it. It needs no sound log: going back is always allowed. */
export async function stop(hub: Hub, tx: Tx, rollout: RolloutRow, { outcome, actor, reason }: Stop): Promise<void> {
  const members = await observe(hub, tx.db, rollout);
  const reached = members.filter(isReached).map(({ member }) => member);
  const untouched = rollout.kind === "lockstep" && rollout.phase !== "active";
  await closeLog(tx, rollout, false, reason);
  if (untouched) {
    await unassign(
      tx,
      rollout.env_id,
      rollout.stack,
      reached.map((member) => member.node_id),
    );
    await reinstate(
      tx,
      reached.flatMap(({ earlier }) => JSON.parse(earlier ?? "null") ?? []),
    );
  } else await sendBack(tx, rollout, members.filter(isReached), actor);

  const detail = untouched ? `${reason} Nothing was changed on any node.` : reason;
  const ending = untouched ? { ended_at: tx.now, deadline_at: null } : { deadline_at: tx.now + returnMs(rollout) };
  await amend(tx, rollout, { outcome, detail, paused_at: null, ...ending });
  wakeNodes(
    tx,
    members.map(({ member }) => member.node_id),
  );
  announce(tx, rollout, { actor, kind: `rollout.${outcome}`, level: actor === "hub" ? "error" : undefined, detail });
}

export async function closeLog(tx: Tx, rollout: RolloutRow, completed: boolean, reason: string): Promise<void> {
  const log = rollout.kind === "lockstep" ? await readLog(tx.db, rollout.id) : undefined;
  if (!log?.ok) return;
  await append(tx, rollout, log.operation, { kind: "end", completed, reason });
  wakeNodes(
    tx,
    log.operation.topology.roster.map(({ node }) => node),
  );
}

async function sendBack(tx: Tx, rollout: RolloutRow, reached: readonly Observed[], actor: string): Promise<void> {
  if (reached.length === 0) return;
  const members = reached.map(({ member }) => member);
  const orders = members.map(
    ({ node_id: nodeId, prior_sha: sha, prior_release_id: releaseId }): NodeOrder =>
      sha
        ? { nodeId, action: "apply", sha, releaseId, retained: "whole", allowRollback: true }
        : { nodeId, action: "down", volumes: "keep" },
  );
  const generation = await assign(tx, { envId: rollout.env_id, stack: rollout.stack, kind: "rollout", actor }, orders);
  const released = reached.filter(hasReleased).map(({ member }) => member.node_id);
  if (released.length > 0) await keepReleased(tx, rollout.stack, released, generation);
  await saveMembers(
    tx,
    rollout,
    members.map((member) => ({ ...member, return_generation: generation })),
  );
  await markWithdrawn(
    tx,
    { envId: rollout.env_id, stack: rollout.stack },
    members.flatMap(({ node_id, sha, prior_sha }) => (sha && sha !== prior_sha ? [{ node_id, sha }] : [])),
  );
}

function hasReleased({ status }: Observed): boolean {
  return status?.released === true;
}

export function isBack({ member, attempt }: Observed): boolean {
  return attempt?.state === "succeeded" && (attempt.sha === null) === (member.prior_sha === null);
}

/** Ends a stopped rollout once each reachable node has answered, if it is `waiting` for that, and names the rest. */
export async function settle(hub: Hub, tx: Tx, rollout: RolloutRow, { waiting }: { waiting: boolean }): Promise<void> {
  const sentBack = (await observe(hub, tx.db, rollout)).filter(({ member }) => member.return_generation !== null);
  const silent = sentBack.filter(({ attempt, revoked }) => !hasEnded(attempt) && !revoked);
  const released = silent.filter(hasReleased);
  const away = silent.filter((seen) => !hasReleased(seen));
  if (waiting && away.some(({ online }) => online) && tx.now < (rollout.deadline_at ?? 0)) return;
  const failed = sentBack.filter((seen) => hasEnded(seen.attempt) && !isBack(seen));
  const names = (list: Observed[]): string => listNodes(list.map(({ member }) => member.node_id));
  const notes = [
    failed.length > 0 && `Going back failed on ${names(failed)}.`,
    away.length > 0 && `Not back yet, and will go back on contact: ${names(away)}.`,
    released.length > 0 && `Released, and left alone until adopted: ${names(released)}.`,
  ].filter(Boolean);
  const ending = notes.join(" ") || "Every updated node is back where it was.";
  await amend(tx, rollout, { detail: `${rollout.detail} ${ending}`, ended_at: tx.now, deadline_at: null });
  announce(tx, rollout, {
    actor: "hub",
    kind: "rollout.reverted",
    level: notes.length > 0 ? "warn" : undefined,
    detail: ending,
  });
}
