// The new node of a move calls a task on the old one, as an operator would. The hub passes the frames on, and keeps none.
import { Failure } from "../../core/failure.ts";
import { type Channel, forward, onAbort } from "../../platform/channel.ts";
import { isOpen } from "../../protocol/move.ts";
import { moveApi } from "../../protocol/routes/moves.ts";
import { endWith, type Start, tell } from "../../protocol/tasks.ts";
import { route } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import type { Move } from "../reconcile/move.ts";
import { underReview } from "../reconcile/review-gate.ts";
import { readStack } from "../reconcile/stack.ts";
import { topics } from "../store/bus.ts";
import { requireNode } from "../store/lookup.ts";
import { meetNode } from "../tasks/meeting.ts";
import { notTaken, stream, timeToTakeMs } from "../tasks/module.ts";

/** A pass that is cut off then goes on in the next stream. */
const LONGEST_PASS_MS = 24 * 3_600_000;

interface Transfer {
  readonly envId: string;
  readonly stack: string;
  readonly id: string;
  readonly to: string;
}

async function moveFor(hub: Hub, { envId, stack, id, to }: Transfer): Promise<Move | undefined> {
  const { move } = (await readStack(hub.db, envId, stack, [])).spec;
  return isOpen(move) && move.id === id && move.to === to && move.data ? move : undefined;
}

async function join(hub: Hub, transfer: Transfer, { from }: Move, channel: Channel): Promise<void> {
  const { envId, stack, id, to } = transfer;
  const signal = channel.closed;
  const stopListening = onAbort(hub.stopping, channel.close);
  // A database that is away for a moment has ended no move.
  const isOver = (): Promise<boolean> =>
    moveFor(hub, transfer).then(
      (move) => !move,
      () => false,
    );
  const watching = hub.bus
    .poll(topics.stack(envId, stack), { timeoutMs: LONGEST_PASS_MS, signal }, isOver, Boolean)
    .finally(channel.close);
  try {
    const takeWithinMs = timeToTakeMs(await requireNode(hub.db, from));
    await meetNode(hub, { nodeId: from, takeWithinMs, timeoutMs: LONGEST_PASS_MS }, signal, async (other) => {
      if (!other) return tell(channel, endWith(notTaken(from, takeWithinMs)));
      onAbort(signal, other.close);
      const start: Start = {
        task: { kind: "send", stack, move: id },
        actor: `node:${to}`,
        privileged: false,
        stacks: [stack],
      };
      await other.send(JSON.stringify(start));
      void forward(channel, other);
      await forward(other, channel);
    });
  } finally {
    stopListening();
    channel.close();
    await watching;
  }
}

export const transferRoute = route(moveApi.fetchData, async ({ hub, caller, params, query }) => {
  const transfer = { envId: caller.envId, stack: params.stack, id: query.id, to: caller.nodeId };
  const move = (await underReview(hub)) ? undefined : await moveFor(hub, transfer);
  if (!move) throw new Failure("CONFLICT", `The data of ${params.stack} is not being moved to ${caller.nodeId}.`);
  return stream(hub, (channel) => join(hub, transfer, move, channel));
});
