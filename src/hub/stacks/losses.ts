// A node reports the data that it will not start without. An operator's yes goes back to it by that loss's id, which
// no later loss has, so it holds once however often the node hears it.

import { Failure } from "../../core/failure.ts";
import type { PendingLoss } from "../../protocol/checkin.ts";
import { stackApi } from "../../protocol/routes/stacks.ts";
import { type Route, route } from "../http/route.ts";
import { observationLock } from "../status/record-status.ts";
import { readStatus } from "../status/status.ts";
import { topics } from "../store/bus.ts";
import { storable } from "../store/storable.ts";
import type { Db } from "../store/transaction.ts";

async function reportedLoss(db: Db, params: { env: string; stack: string; node: string }): Promise<PendingLoss> {
  const { env, stack, node } = params;
  const row = await db
    .selectFrom("node_specs as a")
    .leftJoin("node_stacks as o", (join) => join.onRef("o.node_id", "=", "a.node_id").onRef("o.stack", "=", "a.stack"))
    .select("o.status")
    .where((eb) => eb.and({ "a.env_id": env, "a.node_id": node, "a.stack": stack }))
    .executeTakeFirst();
  if (!row) {
    throw new Failure("NOT_FOUND", `The hub has not given ${stack} to a node ${node} in ${env}.`, {
      remedy: `See \`tugd fleet\`. For a stack that the hub does not manage there, run \`tugd accept-loss ${stack}\` on the node.`,
    });
  }
  const { loss } = readStatus(row.status);
  if (loss) return loss;
  throw new Failure("CONFLICT", `${node} has not reported that ${stack} lacks any data.`, {
    remedy: `See \`tugd fleet --env ${env} --stack ${stack}\`.`,
  });
}

export const lossRoutes: readonly Route[] = [
  route(stackApi.pendingLoss, ({ hub, params }) => reportedLoss(hub.db, params)),
  route(stackApi.acceptLoss, ({ hub, actor, params, body }) =>
    hub.write(observationLock(params.node), async (tx) => {
      const { env: envId, stack, node: nodeId } = params;
      const loss = await reportedLoss(tx.db, params);
      if (loss.id !== body.id) {
        throw new Failure("CONFLICT", `What ${stack} lacks on ${nodeId} has changed in the meantime.`, {
          remedy: "Run this again.",
        });
      }
      await tx.db
        .updateTable("node_stacks")
        .set({ accepted_loss: storable(loss.id, 64) })
        .where((eb) => eb.and({ node_id: nodeId, stack }))
        .execute();
      tx.event({ actor, envId, stack, nodeId, kind: "stack.loss_accepted", detail: loss.detail });
      tx.wake(topics.node(nodeId));
      return loss;
    }),
  ),
];
