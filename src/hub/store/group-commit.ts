import { setImmediate as nextTurn } from "node:timers/promises";
import { Failure, isFailure } from "../../core/failure.ts";
import { createQueue } from "../../core/queue.ts";
import { type Hub, perHub } from "../hub.ts";
import { isDatabaseAway, whyAway } from "./failures.ts";
import type { Tx } from "./transaction.ts";

type Work = (tx: Tx) => Promise<void>;

interface Queued {
  readonly key: string;
  readonly work: Work;
  readonly resolve: (alone?: Promise<void>) => void;
  readonly reject: (error: unknown) => void;
}

const WRITES_PER_COMMIT = 100;
/** A PostgreSQL may be far away, so several commits are under way while the next group forms. */
const COMMITS_AT_ONCE = { sqlite: 1, postgres: 4 };
const CAN_WAIT = { canWait: true } as const;
const DISK_FULL = "its disk is full";
const commitsOf = perHub((hub) => createQueue(() => COMMITS_AT_ONCE[hub.dialect]));
/** The group that still takes writes. */
const openOf = perHub((): { group?: Queued[] | undefined } => ({}));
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
 * Like `hub.write`, for the small writes that a whole fleet makes at once. Those that arrive together share one
 * commit, and so its wait for the disk and its round trips. They get none of the disk's reserve.
 */
export async function writeGrouped(hub: Hub, key: string, work: Work): Promise<void> {
  if (hub.room?.isFull()) throw new Unrecorded(DISK_FULL);
  const last = lastOf(hub);
  try {
    await enqueue(hub, key, work);
    last.failed = undefined;
  } catch (error) {
    if (isFailure(error) || !isDatabaseAway(error)) throw error;
    const reason = whyAway(error);
    if (last.failed?.reason !== reason) hub.log.error(`Cannot record what nodes report: ${error}`);
    last.failed = { reason, atMs: hub.clock.elapsed() };
    throw new Unrecorded(reason);
  }
}

function enqueue(hub: Hub, key: string, work: Work): Promise<void> {
  const open = openOf(hub);
  const group = open.group && open.group.length < WRITES_PER_COMMIT ? open.group : [];
  open.group = group;
  if (group.length === 0) {
    void commitsOf(hub)(async () => {
      await nextTurn();
      if (open.group === group) open.group = undefined;
      await commit(hub, group);
    });
  }
  return new Promise((resolve, reject) => group.push({ key, work, resolve, reject }));
}

/** One node must neither hold up nor fail the others, so a write whose key is taken, or whose group fails, goes alone. */
async function commit(hub: Hub, group: readonly Queued[]): Promise<void> {
  const all = async (tx: Tx): Promise<Set<string>> => {
    const taken = await tx.lockFree(group.map(({ key }) => key));
    for (const { key, work } of group) if (!taken.has(key)) await work(tx);
    return taken;
  };
  const alone = ({ key, work }: Queued): Promise<void> => hub.write(key, work, CAN_WAIT);
  try {
    const taken = await hub.write([], all, CAN_WAIT);
    for (const one of group) one.resolve(taken.has(one.key) ? alone(one) : undefined);
  } catch (error) {
    for (const one of group) {
      if (group.length > 1) one.resolve(alone(one));
      else one.reject(error);
    }
  }
}
