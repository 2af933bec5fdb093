import type { Hub } from "../hub.ts";
import { isFrozen } from "../reconcile/in-use.ts";
import { openStack, type Stack } from "../reconcile/stack.ts";
import type { Tx } from "../store/transaction.ts";
import { admit } from "./admit.ts";
import { doubtAbout, isReached, type Observed, observe } from "./observe.ts";
import { amend, announce, listNodes, settingsOf, wakeNodes } from "./records.ts";
import { nextWaveStep, type WaveNode } from "./rules/waves.ts";
import { complete, stop } from "./stop.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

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
  if (step.kind === "next") {
    const stack = await openStack(tx, rollout.env_id, rollout.stack);
    return beginWave(
      tx,
      stack,
      rollout,
      members.map(({ member }) => member),
    );
  }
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

/** `first` is for the wave that begins with the rollout. */
export async function beginWave(
  tx: Tx,
  stack: Stack,
  rollout: RolloutRow,
  members: readonly MemberRow[],
  first?: Parameters<typeof admit>[4],
): Promise<void> {
  const step = rollout.step + 1;
  const nodeIds = await admit(
    tx,
    stack,
    rollout,
    members.filter(({ wave }) => wave === step),
    first,
  );
  const detail = `Wave ${step} began, on ${listNodes(nodeIds) || "no node"}.`;
  await amend(tx, rollout, { step, since: null, stage: "install", detail });
  announce(tx, rollout, { actor: "hub", kind: "rollout.advanced", detail });
}
