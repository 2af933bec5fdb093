import { Failure } from "../../core/failure.ts";
import type { Anchor, Receipt } from "../../protocol/rollouts/log.ts";
import type { NodeReceipts } from "../../protocol/rollouts/member.ts";
import type { Operation } from "../../protocol/rollouts/operation.ts";
import { lockstepApi } from "../../protocol/routes/rollouts.ts";
import type { NodeCaller } from "../auth/caller.ts";
import { type Route, route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import type { Tx } from "../store/transaction.ts";
import { allowForStart } from "./deadlines.ts";
import { append, readLog, requireOperation, transact } from "./log.ts";
import { readPresent } from "./present.ts";
import { amendMember, announce, ROLLOUTS_TOPIC, requireRollout } from "./records.ts";
import { certify, confirm, type Decision, declareLoss, type Present } from "./rules/authority.ts";
import { describeEntry } from "./rules/describe.ts";
import type { RolloutRow } from "./tables.ts";

interface Question {
  readonly id: string;
  readonly caller: NodeCaller;
  decide(operation: Operation, present: Present): Decision;
  /** In the same transaction, unless the answer is a refusal. */
  after?(tx: Tx, rollout: RolloutRow): Promise<void>;
}

/** Any hub may answer: the decision is made on the log and the term that the transaction reads. */
async function answer(hub: Hub, { id, caller, decide, after }: Question): Promise<Anchor> {
  const found = await requireRollout(hub.db, id, caller.envId);
  if (found.kind !== "lockstep") throw new Failure("NOT_FOUND", `Rollout ${id} goes in waves, and takes no receipts.`);
  return transact(hub, found, async (tx, rollout) => {
    const operation = await requireOperation(tx.db, rollout);
    const decision = decide(operation, await readPresent(tx, rollout));
    if (decision.kind === "fenced") throw new Failure("ROLLOUT_FENCED", `Rollout ${id}: ${decision.reason}.`);
    const anchor = decision.kind === "append" ? await append(tx, rollout, operation, decision.entry) : decision.anchor;
    if (decision.kind === "append" && decision.entry.kind === "fault") {
      const detail = describeEntry(decision.entry);
      announce(tx, rollout, { actor: `node:${caller.nodeId}`, kind: "rollout.faulted", detail });
    }
    await after?.(tx, rollout);
    return anchor;
  });
}

function own(receipt: Receipt, caller: NodeCaller): Receipt {
  if (receipt.node === caller.nodeId) return receipt;
  throw new Failure("FORBIDDEN", `${caller.nodeId} cannot present a receipt of ${receipt.node}.`);
}

const certifyRoute = route(lockstepApi.certify, ({ hub, caller, params: { id }, body }) => {
  const receipt = own(body, caller);
  return answer(hub, {
    id,
    caller,
    decide: (operation, present) => certify(operation, receipt, present),
    async after(tx, rollout) {
      if (receipt.round !== rollout.step || rollout.stage === "switch" || rollout.outcome) return;
      await amendMember(tx, rollout, receipt.node, { heard_sequence: rollout.head_sequence });
      tx.wake(ROLLOUTS_TOPIC);
    },
  });
});

const confirmRoute = route(lockstepApi.confirm, ({ hub, caller, params: { id }, body: { start_s, ...body } }) => {
  const receipt = own(body, caller);
  return answer(hub, {
    id,
    caller,
    decide: (operation, present) => confirm(operation, receipt, present),
    async after(tx, rollout) {
      if (start_s !== undefined) await allowForStart(tx, rollout, start_s);
    },
  });
});

const lossRoute = route(lockstepApi.declareLoss, ({ hub, caller, params: { id }, body }) =>
  answer(hub, { id, caller, decide: (operation) => declareLoss(operation, { ...body, node: caller.nodeId }) }),
);

const receiptsRoute = route(lockstepApi.receipts, async ({ hub, caller }) => {
  const rollouts = await hub.db
    .selectFrom("rollouts")
    .innerJoin("rollout_members", "rollout_id", "id")
    .selectAll("rollouts")
    .where("node_id", "=", caller.nodeId)
    .where("env_id", "=", caller.envId)
    .where("kind", "=", "lockstep")
    .execute();
  const receipts: NodeReceipts["receipts"] = [];
  for (const { id } of rollouts) {
    // What follows a damaged append is not vouched for, so the node finds it missing.
    const { entries, appends } = await readLog(hub.db, id);
    for (const [at, entry] of entries.entries()) {
      if (entry.kind !== "receipt" || entry.receipt.node !== caller.nodeId) continue;
      receipts.push({ receipt: entry.receipt, sequence: at + 1, digest: appends[at]?.digest ?? "" });
    }
  }
  return { receipts, operations: rollouts.map(({ id }) => id) };
});

export const memberRoutes: readonly Route[] = [certifyRoute, confirmRoute, lossRoute, receiptsRoute];
