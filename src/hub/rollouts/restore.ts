import type { Hub } from "../hub.ts";
import { LEAVE_ALONE } from "../reconcile/spec.ts";
import { openStack } from "../reconcile/stack.ts";
import { envLock } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";
import { LEADERSHIP } from "./leader.ts";
import { AGENT, amend, openRollouts } from "./records.ts";
import { closeLog, endWith } from "./stop.ts";

export async function reviewRollouts(hub: Hub): Promise<string[]> {
  return (await openRollouts(hub.db))
    .filter(({ outcome }) => !outcome)
    .map(
      ({ id, stack, env_id }) =>
        `Rollout ${id} of ${stack} in ${env_id} was open. It will be aborted, and the nodes that it reached keep what they run until the next publish.`,
    );
}

/** A backup cannot know how an open rollout ended, so its nodes are neither sent on nor sent back. */
export async function abandonRollouts(tx: Tx, jump: number): Promise<void> {
  await tx.db
    .updateTable("leadership")
    .set((eb) => ({ term: eb("term", "+", jump), holder: null }))
    .execute();
  tx.wake(LEADERSHIP);
  for (const rollout of await openRollouts(tx.db)) {
    await tx.lock(envLock(rollout.env_id));
    if (!rollout.outcome) {
      const detail = "The hub was restored from a backup. Its nodes keep what they run until the next publish.";
      const stack = await openStack(tx, rollout.env_id, rollout.stack);
      const members = Object.keys(stack.spec.rollout?.admitted ?? {}).map((node_id) => ({ node_id }));
      if (rollout.stack !== AGENT)
        await endWith(tx, stack, members, () => LEAVE_ALONE, { kind: "restore", actor: "hub" });
      await closeLog(tx, rollout, false, detail);
      await amend(tx, rollout, { outcome: "aborted", detail, paused_at: null });
    }
    await amend(tx, rollout, { ended_at: tx.now, deadline_at: null });
  }
}
