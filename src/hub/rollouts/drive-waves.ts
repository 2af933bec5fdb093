import type { Hub } from "../hub.ts";
import type { Tx } from "../store/transaction.ts";
import { amend, listNodes, noteWave, settingsOf, wakeNodes } from "./records.ts";
import { nextWaveStep } from "./rules/waves.ts";
import { subjectOf } from "./subject.ts";
import type { RolloutRow } from "./tables.ts";

/** The leader's one step for a rollout in waves. */
export async function driveWaves(hub: Hub, tx: Tx, rollout: RolloutRow): Promise<void> {
  const { bake_ms: bakeMs = 0, max_failures: maxFailures = 0 } = settingsOf(rollout);
  const { observe, admit, complete, stop } = subjectOf(rollout);
  const { members, updated, frozen } = await observe(hub, tx, rollout);
  if (updated.length === 0) {
    const reason = "None of the updated nodes is left to show that the release is healthy.";
    return stop(hub, tx, rollout, { outcome: "halted", actor: "hub", reason });
  }
  const step = nextWaveStep({
    updated,
    wavesLeft: members.reduce((last, member) => Math.max(last, member.wave), 0) - rollout.step,
    bakingSinceMs: rollout.since,
    bakeMs,
    maxFailures,
    held: frozen || rollout.paused_at !== null,
    nowMs: tx.now,
  });
  const wave = `Wave ${rollout.step}`;
  if (step.kind === "next") {
    const next = members.filter((member) => member.wave === rollout.step + 1);
    return noteWave(tx, rollout, await admit(tx, rollout, next));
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
  const failed = updated.filter(({ health }) => health === "failed");
  const failures = `It failed on ${listNodes(failed.map(({ node }) => node))}`;
  if (step.kind === "complete") {
    return complete(
      hub,
      tx,
      rollout,
      failed.length > 0 ? `${failures}, within --max-failures.` : "Every wave is healthy.",
    );
  }
  const reason = `${failures}, by wave ${rollout.step}: ${failed[0]?.failure?.slice(0, 500)}`;
  return stop(hub, tx, rollout, { outcome: "halted", actor: "hub", reason });
}
