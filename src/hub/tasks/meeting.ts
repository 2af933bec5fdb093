// How a node finds the caller of a task: a row names the task until the node takes it, once, on whichever hub.
import { randomUUID } from "node:crypto";
import { type Channel, forward, onAbort } from "../../platform/channel.ts";
import { CLOCK_SLACK_MS } from "../../platform/clock.ts";
import { type Hub, perHub } from "../hub.ts";
import { topics } from "../store/bus.ts";
import type { NewEvent, Tx } from "../store/transaction.ts";
import { openRelay, type Relay } from "./relay.ts";
import type { RelayTables, TaskTables } from "./tables.ts";

type TaskRow = TaskTables["tasks"];

const MOST_NAMED = 64;

/** By task: the callers on this hub that wait for their node. */
const callersOf = perHub(() => new Map<string, (node: Channel) => void>());

/** Read again only after a signal, so that a check-in asks the database nothing about tasks. */
const waitingOf = perHub((hub) => {
  const kept: { rows?: Promise<TaskRow[]> | undefined } = {};
  hub.bus.on(topics.tasks, () => {
    kept.rows = undefined;
  });
  return kept;
});

/** What a check-in's reply names. */
export async function tasksFor(hub: Hub, nodeId: string): Promise<string[] | undefined> {
  const kept = waitingOf(hub);
  kept.rows ??= hub.db.selectFrom("tasks").selectAll().where("state", "=", "waiting").orderBy("take_by").execute();
  const rows = await kept.rows.catch((error: unknown) => {
    kept.rows = undefined;
    throw error;
  });
  const own = rows.filter(({ node_id, take_by }) => node_id === nodeId && take_by > hub.clock.now());
  return own.length > 0 ? own.slice(0, MOST_NAMED).map(({ id }) => id) : undefined;
}

export interface Offer {
  readonly nodeId: string;
  readonly takeWithinMs: number;
  readonly timeoutMs: number;
  readonly event?: NewEvent | undefined;
  /** The paths of secrets that the node may read for as long as the task lasts. */
  readonly lent?: readonly string[] | undefined;
  /** Refuses, by throwing, in the transaction that would offer the task. */
  admit?(tx: Tx): Promise<void>;
  /** From now on, a check-in names the task. */
  onOffered?(): void;
}

/** Offers a task to its node, and gives `work` the channel to it, or nothing if it did not come in time. */
export async function meetNode(
  hub: Hub,
  { nodeId, takeWithinMs, timeoutMs, event, admit, onOffered, lent }: Offer,
  signal: AbortSignal,
  work: (node: Channel | undefined) => Promise<void>,
): Promise<void> {
  const id = randomUUID();
  const arrived = new AbortController();
  let node: Channel | undefined;
  let relay: Relay | undefined;
  callersOf(hub).set(id, (channel) => {
    node = channel;
    arrived.abort();
  });
  try {
    await hub.write([], async (tx) => {
      await admit?.(tx);
      const times = { take_by: tx.now + Math.ceil(takeWithinMs), ends_at: tx.now + Math.ceil(timeoutMs) };
      await tx.db
        .insertInto("tasks")
        .values({ id, node_id: nodeId, state: "waiting", ...times, lent: lent ? JSON.stringify(lent) : null })
        .execute();
      if (event) tx.event(event);
      tx.wake(topics.tasks);
      tx.wake(topics.node(nodeId));
    });
    onOffered?.();
    onAbort(signal, () => arrived.abort());
    const bounds = { timeoutMs: takeWithinMs, signal: arrived.signal };
    const isRelayed = (state: string | undefined): boolean => state === "relayed";
    if (isRelayed(await hub.bus.poll(topics.task(id), bounds, () => stateOf(hub, id), isRelayed)))
      node = relay = openRelay(hub, id, "caller");
    callersOf(hub).delete(id);
    await work(node);
  } finally {
    callersOf(hub).delete(id);
    node?.close();
    await relay?.done;
    await hub.write([], (tx) => forget(hub, tx, id));
  }
}

async function stateOf({ db }: Hub, id: string): Promise<TaskRow["state"] | undefined> {
  return (await db.selectFrom("tasks").select("state").where("id", "=", id).executeTakeFirst())?.state;
}

/** Also removes what hubs that died have left. */
async function forget(hub: Hub, tx: Tx, id: string): Promise<void> {
  await tx.db
    .deleteFrom("tasks")
    .where((eb) => eb("id", "=", id).or("ends_at", "<", tx.now - CLOCK_SLACK_MS))
    .execute();
  if (hub.dialect === "postgres") {
    const db = tx.db.withTables<RelayTables>();
    await db.deleteFrom("task_frames").where("task_id", "not in", db.selectFrom("tasks").select("id")).execute();
  }
  tx.wake(topics.tasks);
  tx.wake(topics.task(id));
}

/** Joins a node's channel to the task's caller. A task that is not this node's, or is taken or over, closes it. */
export async function meetCaller(hub: Hub, nodeId: string, id: string, node: Channel): Promise<void> {
  const isHere = callersOf(hub).has(id);
  if (!isHere && hub.dialect !== "postgres") return node.close();
  const taken = await hub.write([], async (tx) => {
    const row = await tx.db
      .updateTable("tasks")
      .set({ state: isHere ? "direct" : "relayed" })
      .where((eb) => eb.and({ id, node_id: nodeId, state: "waiting" as const }))
      .where("take_by", ">", tx.now)
      .returning("ends_at")
      .executeTakeFirst();
    if (row) for (const topic of [topics.tasks, topics.task(id)]) tx.wake(topic);
    return row;
  });
  if (!taken) return node.close();
  if (isHere) return (callersOf(hub).get(id) ?? (() => node.close()))(node);

  const relay = openRelay(hub, id, "node");
  const end = (): void => {
    node.close();
    relay.close();
  };
  const stopListening = onAbort(hub.stopping, end);
  // Its caller's going must not wait behind input that the node is not reading.
  const bounds = { timeoutMs: taken.ends_at - hub.clock.now() + CLOCK_SLACK_MS, signal: node.closed };
  const over = hub.bus.poll(
    topics.task(id),
    bounds,
    () => stateOf(hub, id),
    (state) => state === undefined,
  );
  await Promise.allSettled([
    over.finally(() => node.close()),
    forward(relay, node).then(() => relay.closed.aborted && node.close()),
    forward(node, relay).finally(end),
    relay.done,
  ]);
  stopListening();
}
