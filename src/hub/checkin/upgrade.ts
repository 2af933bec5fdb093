// An upgrade's share of a check-in: what the node tells of it, and what it is told.
import type { Checkin, UpgradeStatus } from "../../protocol/checkin.ts";
import type { Wait } from "../../protocol/rules.ts";
import type { UpgradeSpec } from "../../protocol/upgrade.ts";
import type { Hub } from "../hub.ts";
import { envWindowOf } from "../reconcile/stack.ts";
import type { Told } from "../rollouts/agents.ts";
import { amendMember, settingsOf } from "../rollouts/records.ts";
import type { RolloutRow } from "../rollouts/tables.ts";
import type { NodeRow } from "../stacks/tables.ts";
import { eventBy } from "../status/record-status.ts";
import { storable } from "../store/storable.ts";
import type { Tx } from "../store/transaction.ts";
import { closedOn } from "../waits.ts";

const MAX_DETAIL_CHARS = 1000;

/** Also after its rollout has ended, for a trial goes on without that. */
export async function recordUpgrade(tx: Tx, node: NodeRow, { id, ...said }: UpgradeStatus): Promise<void> {
  const member = await tx.db
    .selectFrom("rollout_members")
    .select("upgrade")
    .where((eb) => eb.and({ rollout_id: id, node_id: node.node_id }))
    .executeTakeFirst();
  if (!member) return;
  const before: Told | undefined = member.upgrade ? JSON.parse(member.upgrade) : undefined;
  const told: Told = { ...said, detail: storable(said.detail, MAX_DETAIL_CHARS), at: tx.now };
  if (JSON.stringify({ ...before, at: tx.now }) === JSON.stringify(told)) return;
  await amendMember(tx, { id }, node.node_id, { upgrade: JSON.stringify(told) });
  const { state, code, detail } = told;
  if (state === before?.state) return;
  if (state === "succeeded") tx.event(eventBy(node, "node.upgraded", detail));
  if (state === "failed") tx.event({ ...eventBy(node, "node.upgrade_failed", `${code}: ${detail}`), code });
}

/** For a member whose wave has begun. What it has to wait for is added to `waits`. */
export async function upgradeSpecOf(
  hub: Hub,
  rollout: RolloutRow,
  { host }: Checkin,
  waits: Wait[],
): Promise<UpgradeSpec | undefined> {
  const { packages = [], retry, now } = settingsOf(rollout).upgrade ?? {};
  // A host that has changed its architecture refuses the other, and so says why.
  const own = packages.find(({ arch }) => arch === host.arch) ?? packages[0];
  const window = now ? undefined : await envWindowOf(hub.db, rollout.env_id);
  const wait = window && closedOn(window, host.timezone, hub.clock.now());
  if (wait) waits.push(wait);
  return own && { ...own, id: rollout.id, retry, wait };
}
