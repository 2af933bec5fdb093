// What waves bring to nodes: a stack's release, or a version of the agent. The strategy is the same for both.
import type { Hub } from "../hub.ts";
import { isFrozen } from "../reconcile/in-use.ts";
import { openStack } from "../reconcile/stack.ts";
import type { Tx } from "../store/transaction.ts";
import { admit } from "./admit.ts";
import { agents } from "./agents.ts";
import { doubtAbout, isReached, observe } from "./observe.ts";
import { AGENT } from "./records.ts";
import type { WaveNode } from "./rules/waves.ts";
import { complete, type Stop, settle, stop } from "./stop.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

export interface Seen {
  readonly members: readonly MemberRow[];
  /** The nodes of every wave that has begun. */
  readonly updated: readonly (WaveNode & { readonly failure?: string | undefined })[];
  readonly frozen: boolean;
}

export interface Subject {
  observe(hub: Hub, tx: Tx, rollout: RolloutRow): Promise<Seen>;
  /** Gives a wave's members their specs, and tells which got one. */
  admit(tx: Tx, rollout: RolloutRow, members: readonly MemberRow[]): Promise<string[]>;
  complete(hub: Hub, tx: Tx, rollout: RolloutRow, reason: string): Promise<void>;
  stop(hub: Hub, tx: Tx, rollout: RolloutRow, stop: Stop): Promise<void>;
  /** Ends a stopped rollout, once its nodes have answered. */
  settle(hub: Hub, tx: Tx, rollout: RolloutRow): Promise<void>;
}

const stacks: Subject = {
  async observe(hub, tx, rollout) {
    const all = await observe(hub, tx.db, rollout);
    const updated = all
      .filter((seen) => isReached(seen) && !seen.revoked)
      .map((seen) => {
        const { member, failure, seenAtMs, healedAtMs } = seen;
        const health = failure ? "failed" : doubtAbout(seen) ? "waiting" : "healthy";
        return { node: member.node_id, health, failure: failure?.detail, seenAtMs, healedAtMs } as const;
      });
    const frozen = await isFrozen(tx.db, rollout.env_id, rollout.stack);
    return { members: all.map(({ member }) => member), updated, frozen };
  },
  admit: async (tx, rollout, members) =>
    admit(tx, await openStack(tx, rollout.env_id, rollout.stack), rollout, members),
  complete,
  stop,
  settle: (hub, tx, rollout) => settle(hub, tx, rollout, { waiting: true }),
};

export function subjectOf({ stack }: RolloutRow): Subject {
  return stack === AGENT ? agents : stacks;
}
