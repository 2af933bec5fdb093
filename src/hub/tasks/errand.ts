// A task that the hub sees through on several nodes, in its caller's place. A phone that locks drops its connections,
// and that must not cancel a backup, or leave half of a stack's nodes restarted.
import { z } from "zod";
import { isFailure } from "../../core/failure.ts";
import { createQueue } from "../../core/queue.ts";
import { formatBytes, someOf, tail } from "../../core/text.ts";
import { type Channel, onAbort } from "../../platform/channel.ts";
import { inputSchema, outputSchema, type Progress, readMessage, type Task, tell } from "../../protocol/tasks.ts";
import type { Hub } from "../hub.ts";
import { storable } from "../store/storable.ts";
import type { NewEvent } from "../store/transaction.ts";
import { describeTask } from "./describe.ts";

const AT_ONCE = 10;
const MAX_TEXT_CHARS = 4000;
const MAX_LOG_BYTES = 8000;
const MAY_GO_ON = "What it had begun may go on.";

const resultSchema = z.object({
  code: z.string().nullish(),
  detail: z.string().optional(),
  cause: z.string().nullish(),
  id: z.string().optional(),
  bytes: z.number().optional(),
});

type Standing = Omit<Progress, "type" | "node">;

export interface Errand {
  readonly hub: Hub;
  readonly task: Task;
  readonly nodes: readonly string[];
  /** The caller's. It hears of the progress while it lasts. */
  readonly channel: Channel;
  readonly about: Pick<NewEvent, "actor" | "envId" | "stack">;
  /** Asks one node for the task, with all the checks that the caller's own request would meet. */
  open(nodeId: string): Promise<Channel>;
}

/** How it ended on each node is an event, for a caller who has gone. */
export async function runErrand(errand: Errand): Promise<void> {
  const { hub, task, nodes, channel, about } = errand;
  const stop = new AbortController();
  void (async () => {
    for (let frame = await channel.receive(); frame !== undefined; frame = await channel.receive())
      if (readMessage(inputSchema, frame)?.type === "stop") stop.abort();
  })();
  const inTurns = task.kind === "restart";
  const queue = createQueue(() => (inTurns ? 1 : AT_ONCE));
  let unsent = 0;
  const show = (node: string, standing: Standing): void => {
    // A caller that does not read must neither hold the task up nor have a node's notes pile up here.
    if (standing.state === "working" && unsent > AT_ONCE) return;
    unsent++;
    void tell(channel, { type: "progress", node, ...standing }).then(() => unsent--);
  };
  let isHalted = false;
  const turn = async (nodeId: string, at: number): Promise<void> => {
    if (isHalted || stop.signal.aborted || hub.stopping.aborted)
      return show(nodeId, { state: "skipped", text: "Left as it was." });
    show(nodeId, { state: "working", text: "" });
    const ending = await askNode(errand, nodeId, stop.signal, (text) => show(nodeId, { state: "working", text }));
    const isDone = ending.state === "done";
    isHalted = inTurns && !isDone;
    const left = isHalted && at + 1 < nodes.length ? ` Left alone: ${someOf(nodes.slice(at + 1))}.` : "";
    const detail = `${describeTask(task)}: ${ending.text}${left}`;
    await hub.write([], async (tx) =>
      tx.event({ ...about, nodeId, kind: isDone ? "task.done" : "task.failed", detail }),
    );
    show(nodeId, ending);
  };
  await Promise.all(nodes.map((nodeId, at) => queue(() => turn(nodeId, at))));
  void tell(channel, { type: "end" });
}

async function askNode(
  { open }: Errand,
  nodeId: string,
  stop: AbortSignal,
  onNote: (text: string) => void,
): Promise<Standing> {
  const node = await open(nodeId).catch((error: unknown) => (isFailure(error) ? error : Promise.reject(error)));
  if (isFailure(node)) return { state: "failed", text: node.detail };
  const stopListening = onAbort(stop, node.close);
  try {
    let hasBegun = false;
    for (let frame = await node.receive(); frame !== undefined; frame = await node.receive()) {
      const output = readMessage(outputSchema, frame);
      if (output?.type === "note") onNote(output.text);
      if (output?.type === "ready") {
        hasBegun = true;
        await tell(node, { type: "go" });
      }
      if (output?.type !== "end") continue;
      if (!output.failure) return endingOf(output.result);
      const { code, detail, remedy } = output.failure;
      const isCutOff = hasBegun && (code === "HUB_UNAVAILABLE" || code === "NODE_UNAVAILABLE");
      const text = storable(`${detail} ${isCutOff ? MAY_GO_ON : (remedy ?? "")}`.trim(), MAX_TEXT_CHARS);
      return { state: isCutOff ? "unknown" : "failed", text };
    }
    return { state: "stopped", text: hasBegun ? `Stopped. ${MAY_GO_ON}` : "Stopped before it began." };
  } finally {
    stopListening();
    node.close();
  }
}

function endingOf(result: unknown): Standing {
  const { code, detail, cause, id, bytes = 0 } = resultSchema.safeParse(result).data ?? {};
  return {
    state: code ? "failed" : "done",
    text: storable(detail ?? (id ? `Took the snapshot ${id} (${formatBytes(bytes)}).` : "Done."), MAX_TEXT_CHARS),
    log: cause ? tail(cause, MAX_LOG_BYTES) : undefined,
  };
}
