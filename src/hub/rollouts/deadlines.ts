import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import type { Tx } from "../store/transaction.ts";
import { amend, settingsOf } from "./records.ts";
import type { RolloutRow } from "./tables.ts";

/** How long a stopped rollout is shown as `reverting`. A node that takes longer goes back all the same. */
const RETURN_MS = 600_000;

export function returnMs(rollout: RolloutRow): number {
  return settingsOf(rollout).switch_deadline_ms ?? RETURN_MS;
}

/** Starts a bake or a deadline again when it lies too far ahead, so that no wait lasts as long as a clock was wrong. */
export async function rewindWaits(tx: Tx, rollout: RolloutRow): Promise<void> {
  const { since, deadline_at, paused_at, outcome, phase } = rollout;
  const waitMs = outcome || phase === "active" ? returnMs(rollout) : settingsOf(rollout).deadline_ms;
  if (since !== null && since > tx.now + CLOCK_SLACK_MS) await amend(tx, rollout, { since: tx.now });
  // A paused deadline counts from `paused_at`, which the same clock wrote.
  if (paused_at !== null) return;
  if (deadline_at !== null && waitMs !== undefined && deadline_at > tx.now + waitMs + CLOCK_SLACK_MS) {
    await amend(tx, rollout, { deadline_at: tx.now + waitMs });
  }
}

/**
 * A member begins to switch, and its release may take `startS`. Unless the operator has set the deadline, it gets that
 * on top of the usual time, so that nobody is sent back in the middle of a migration.
 */
export async function allowForStart(tx: Tx, rollout: RolloutRow, startS: number): Promise<void> {
  const settings = settingsOf(rollout);
  const { switch_slack_ms, switch_deadline_ms = 0 } = settings;
  if (switch_slack_ms === undefined) return;
  const waitMs = Math.max(switch_deadline_ms, switch_slack_ms + Math.ceil(startS * 1000));
  const members = await tx.db
    .selectFrom("rollout_members")
    .select("node_id")
    .where("rollout_id", "=", rollout.id)
    .execute();
  // Members may switch in turn, but one that begins again and again must not put it off for ever.
  const latest = (rollout.since ?? tx.now) + members.length * waitMs;
  await amend(tx, rollout, {
    settings: JSON.stringify({ ...settings, switch_deadline_ms: waitMs }),
    deadline_at: Math.max(rollout.deadline_at ?? 0, Math.min(tx.now + waitMs, latest)),
  });
}
