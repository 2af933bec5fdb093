import type { Hub } from "../hub.ts";
import { assign, type NodeOrder } from "../reconcile/assign.ts";
import { isRunning, reapply } from "../stacks/change.ts";
import { isFrozen } from "../stacks/freeze.ts";
import type { Tx } from "../store/transaction.ts";
import { doubtAbout, isReached, type Observed, observe } from "./observe.ts";
import { placementOf } from "./placement.ts";
import { priorOf } from "./prior.ts";
import { amend, announce, listNodes, saveMembers, settingsOf, wakeNodes } from "./records.ts";
import { nextWaveStep, type WaveNode } from "./rules/waves.ts";
import { complete, stop } from "./stop.ts";
import type { RolloutRow } from "./tables.ts";

/** The leader's one step for a rollout in waves. */
export async function driveWaves(hub: Hub, tx: Tx, rollout: RolloutRow): Promise<void> {
  const { bake_ms: bakeMs = 0, max_failures: maxFailures = 0 } = settingsOf(rollout);
  const members = await observe(hub, tx.db, rollout);
  const updated = members.filter((seen) => isReached(seen) && !seen.revoked);
  if (updated.length === 0) {
    const reason = "None of the updated nodes is left to show that the release is healthy.";
    return stop(hub, tx, rollout, { outcome: "halted", actor: "hub", reason });
  }
  const frozen = await isFrozen(tx.db, rollout.env_id, rollout.stack);
  const step = nextWaveStep({
    updated: updated.map(waveNode),
    wavesLeft: members.reduce((last, { member }) => Math.max(last, member.wave), 0) - rollout.step,
    bakingSinceMs: rollout.since,
    bakeMs,
    maxFailures,
    held: frozen || rollout.paused_at !== null,
    nowMs: tx.now,
  });
  const wave = `Wave ${rollout.step}`;
  if (step.kind === "next") return beginWave(tx, rollout, members);
  if (step.kind === "wait") {
    return amend(tx, rollout, { since: null, stage: "install", detail: `${wave} waits for ${listNodes(step.nodes)}.` });
  }
  if (step.kind === "bake") {
    const stage = step.unproven.length > 0 ? "attest" : "install";
    const doing = frozen ? "is healthy, but the stack is frozen" : "is healthy and baking";
    const detail = stage === "attest" ? `has baked, and waits to hear from ${listNodes(step.unproven)}` : doing;
    if (stage !== rollout.stage) wakeNodes(tx, step.unproven);
    return amend(tx, rollout, { since: step.sinceMs, stage, detail: `${wave} ${detail}.` });
  }
  const failed = updated.filter(({ failure }) => failure);
  const failures = `It failed on ${listNodes(failed.map(({ member }) => member.node_id))}`;
  if (step.kind === "complete") {
    return complete(
      hub,
      tx,
      rollout,
      failed.length > 0 ? `${failures}, within --max-failures.` : "Every wave is healthy.",
    );
  }
  const reason = `${failures}, by wave ${rollout.step}: ${failed[0]?.failure?.detail.slice(0, 500)}`;
  return stop(hub, tx, rollout, { outcome: "halted", actor: "hub", reason });
}

function waveNode(seen: Observed): WaveNode {
  const health = seen.failure ? "failed" : doubtAbout(seen) ? "waiting" : "healthy";
  return { node: seen.member.node_id, health, seenAtMs: seen.seenAtMs, healedAtMs: seen.healedAtMs };
}

/** Gives the next wave its release, and records what each of its nodes would go back to. */
export async function beginWave(tx: Tx, rollout: RolloutRow, members: readonly Observed[]): Promise<void> {
  const { env_id: envId, stack, sha, actor } = rollout;
  const step = rollout.step + 1;
  // The plan may have changed since the nodes were chosen.
  const { allows } = await placementOf(tx, rollout);
  // The first wave was chosen just now, so a node in it that has released the stack was asked for by name.
  const hasLeft = ({ revoked, status }: Observed): boolean => revoked || (step > 1 && status?.released === true);
  const wave = members.flatMap((seen) => {
    const order = seen.member.wave === step && !hasLeft(seen) && allows(seen.member.node_id) && orderFor(rollout, seen);
    return order
      ? [{ order, member: { ...seen.member, ...priorOf(seen), sha: sha ?? seen.assignment?.sha ?? null } }]
      : [];
  });
  const orders = wave.map(({ order }) => order);
  const generation = await assign(tx, { envId, stack, kind: sha ? "publish" : "refresh", actor }, orders);
  await saveMembers(
    tx,
    rollout,
    wave.map(({ member }) => ({ ...member, generation })),
  );
  const detail = `Wave ${step} began, on ${listNodes(orders.map(({ nodeId }) => nodeId)) || "no node"}.`;
  await amend(tx, rollout, {
    generation: rollout.generation || generation,
    step,
    since: null,
    stage: "install",
    detail,
  });
  announce(tx, rollout, { actor: "hub", kind: "rollout.advanced", detail });
}

function orderFor(rollout: RolloutRow, { member, assignment }: Observed): NodeOrder | undefined {
  const { sha } = rollout;
  const { allow_rollback: allowRollback, pull } = settingsOf(rollout);
  if (sha) return { nodeId: member.node_id, action: "apply", sha, allowRollback, pull };
  return assignment && isRunning(assignment) ? reapply(assignment) : undefined;
}
