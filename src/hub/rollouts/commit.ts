import { Failure } from "../../core/failure.ts";
import type { EntryOf } from "../../protocol/rollouts/log.ts";
import { begin } from "../../protocol/rollouts/operation.ts";
import type { LockstepRequest } from "../../protocol/rollouts/operator.ts";
import type { Hub } from "../hub.ts";
import { intervalS } from "../nodes/presence.ts";
import type { Rollout } from "../reconcile/spec.ts";
import type { Stack } from "../reconcile/stack.ts";
import type { Tx } from "../store/transaction.ts";
import { admit } from "./admit.ts";
import { append, compareAndAppend } from "./log.ts";
import { observe } from "./observe.ts";
import { placementOf, readPresent } from "./present.ts";
import { amend, listNodes, newMember, saveMembers, settingsOf } from "./records.ts";
import { nextRound } from "./rules/authority.ts";
import type { RolloutRow, RolloutSettings } from "./tables.ts";

/** Every decision replays the whole log, so its cost grows with the square of the roster. */
const MAX_ROSTER = 200;
const DEADLINE_S = 600;
/** A round takes two ticks of the slowest timer node, and a new leader or a recovery takes one more round. */
const DEADLINE_TICKS = 5;
const SLOWEST_S = 86_400;

interface Commit extends LockstepRequest {
  readonly rolling: Rollout;
  readonly nodeIds: readonly string[];
  readonly named: readonly string[];
}

/** Fixes the topology and opens the first round. The targets get the release now, and a hold on it. */
export async function commitLockstep(
  hub: Hub,
  tx: Tx,
  stack: Stack,
  rollout: RolloutRow,
  request: Commit,
): Promise<void> {
  const { id, env_id } = rollout;
  const sha = rollout.sha ?? "";
  const [targets, witnesses] = [request.nodeIds, [...new Set(request.witnesses)]];
  const nodeIds = [...targets, ...witnesses].sort();
  if (nodeIds.length > MAX_ROSTER) {
    throw new Failure(
      "CONFLICT",
      `A lockstep roster has at most ${MAX_ROSTER} nodes; this one would have ${nodeIds.length}.`,
      {
        remedy: "Select fewer nodes, or use --waves.",
      },
    );
  }
  await saveMembers(
    tx,
    rollout,
    nodeIds.map((nodeId) => ({ ...newMember(rollout, nodeId), witness: Number(witnesses.includes(nodeId)) })),
  );
  const present = await readPresent(tx, rollout);
  const unknown = nodeIds.filter((nodeId) => !present.boots.has(nodeId));
  if (unknown.length > 0) {
    throw new Failure(
      "CONFLICT",
      `A roster needs each node's boot id, and there has been no check-in from ${listNodes(unknown)}.`,
      {
        remedy: "Run `tugd tick` there, or select other nodes with --node or --label.",
      },
    );
  }

  const members = await observe(hub, tx.db, rollout);
  const usualS = Math.max(
    DEADLINE_S,
    ...members.map(({ host }) => DEADLINE_TICKS * Math.min(intervalS(host), SLOWEST_S)),
  );
  await admit(
    tx,
    stack,
    rollout,
    members.flatMap(({ member }) => (member.witness ? [] : member)),
    request,
  );

  const { revision: plan_revision, digest: placement } = await placementOf(tx, rollout);
  const deadline_ms = Math.ceil((request.deadline_s ?? usualS) * 1000);
  const settings: RolloutSettings = {
    ...settingsOf(rollout),
    plan_revision,
    deadline_ms,
    switch_deadline_ms: Math.ceil((request.switch_deadline_s ?? usualS) * 1000),
    switch_slack_ms: request.switch_deadline_s === undefined ? Math.ceil(usualS * 1000) : undefined,
  };
  await amend(tx, rollout, {
    settings: JSON.stringify(settings),
    deadline_at: tx.now + deadline_ms,
    detail: "Committed.",
  });
  const roster = nodeIds.map((node) => ({
    node,
    boot_id: present.boots.get(node) ?? "",
    witness: witnesses.includes(node),
  }));
  const commit: EntryOf<"commit"> = {
    kind: "commit",
    operation: id,
    topology: { env_id, stack: stack.name, sha, plan_revision, placement, roster },
  };
  const operation = begin(commit, await compareAndAppend(tx, rollout, commit));
  await append(tx, rollout, operation, nextRound(operation, "commit", present));
}
