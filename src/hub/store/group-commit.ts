import { Failure, isFailure } from "../../core/failure.ts";
import { type Hub, perHub } from "../hub.ts";
import { isDatabaseAway, whyAway } from "./failures.ts";
import type { Tx } from "./transaction.ts";

type Work = (tx: Tx) => Promise<void>;

interface Queued {
  readonly work: Work;
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;
}

const WRITES_PER_COMMIT = 100;
const CAN_WAIT = { canWait: true } as const;
const DISK_FULL = "its disk is full";
const queueOf = perHub((): Queued[] => []);
/** The latest of these writes, if it failed. */
const lastOf = perHub((): { failed?: { readonly reason: string; readonly atMs: number } | undefined } => ({}));

/** The database did not take what a node has said. The node will say it again. */
export class Unrecorded extends Failure {
  constructor(reason: string) {
    super("HUB_UNAVAILABLE", `The hub cannot record what nodes report: ${reason}.`, { remedy: "Try again later." });
  }
}

export function unrecordedBecause(hub: Hub): string | undefined {
  if (hub.room?.isFull()) return DISK_FULL;
  const { failed } = lastOf(hub);
  // After that long, every node that is online has tried again, so an older failure is over.
  const isRecent = failed && hub.clock.elapsed() - failed.atMs < hub.settings.limits.offline_after_s * 1000;
  return isRecent ? failed.reason : undefined;
}

/**
 * Like `hub.write`, for the small writes that a whole fleet makes at once. SQLite blocks the process while it waits
 * for the disk, so writes that arrive together share one commit. They get none of the disk's reserve.
 */
export async function writeGrouped(hub: Hub, key: string, work: Work): Promise<void> {
  if (hub.room?.isFull()) throw new Unrecorded(DISK_FULL);
  const last = lastOf(hub);
  try {
    await (hub.dialect === "postgres" ? hub.write(key, work, CAN_WAIT) : enqueue(hub, work));
    last.failed = undefined;
  } catch (error) {
    if (isFailure(error) || !isDatabaseAway(error)) throw error;
    const reason = whyAway(error);
    if (last.failed?.reason !== reason) hub.log.error(`Cannot record what nodes report: ${error}`);
    last.failed = { reason, atMs: hub.clock.elapsed() };
    throw new Unrecorded(reason);
  }
}

function enqueue(hub: Hub, work: Work): Promise<void> {
  return new Promise((resolve, reject) => {
    if (queueOf(hub).push({ work, resolve, reject }) === 1) setImmediate(commitNext, hub);
  });
}

async function commitNext(hub: Hub): Promise<void> {
  const queue = queueOf(hub);
  const group = queue.slice(0, WRITES_PER_COMMIT);
  const all: Work = async (tx) => {
    for (const { work } of group) await work(tx);
  };
  try {
    await hub.write([], all, CAN_WAIT);
    for (const { resolve } of group) resolve();
  } catch {
    // One node's refusal must not fail the others.
    for (const { work, resolve, reject } of group) await hub.write([], work, CAN_WAIT).then(resolve, reject);
  }
  queue.splice(0, group.length);
  if (queue.length > 0) setImmediate(commitNext, hub);
}
