import { type Hub, perHub } from "../hub.ts";
import type { Tx } from "./transaction.ts";

interface Queued {
  readonly work: (tx: Tx) => Promise<void>;
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;
}

const WRITES_PER_COMMIT = 100;
const queueOf = perHub((): Queued[] => []);

/**
 * Like `hub.write`, for the small writes that a whole fleet makes at once. SQLite blocks the process while it waits
 * for the disk, so writes that arrive together share one commit.
 */
export function writeGrouped(hub: Hub, key: string, work: (tx: Tx) => Promise<void>): Promise<void> {
  if (hub.dialect === "postgres") return hub.write(key, work);
  return new Promise((resolve, reject) => {
    if (queueOf(hub).push({ work, resolve, reject }) === 1) setImmediate(commitNext, hub);
  });
}

async function commitNext(hub: Hub): Promise<void> {
  const queue = queueOf(hub);
  const group = queue.slice(0, WRITES_PER_COMMIT);
  try {
    await hub.write([], async (tx) => {
      for (const { work } of group) await work(tx);
    });
    for (const { resolve } of group) resolve();
  } catch {
    // One node's refusal must not fail the others.
    for (const { work, resolve, reject } of group) await hub.write([], work).then(resolve, reject);
  }
  queue.splice(0, group.length);
  if (queue.length > 0) setImmediate(commitNext, hub);
}
