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
