import { basename } from "node:path";
import { Failure, isFailure } from "../../core/failure.ts";
import type { Lock } from "../../platform/locks.ts";
import { peekStored, readStored, writeStored } from "../../platform/stored-file.ts";
import type { StepName } from "../../protocol/status.ts";
import type { Node } from "./node.ts";
import { learnStoredValues } from "./prepare/likely-values.ts";
import { emptyJournal, JOURNAL, type Journal } from "./state/journal.ts";
import { COPY_NAMES, readCopy, writeCopies } from "./state/journal-copies.ts";
import { handoffReceipt, type StackPaths, stackPaths } from "./state/paths.ts";
import { type Release, readRelease, readSecrets, releaseDir } from "./state/release-record.ts";
import { openStackLog, type StackLog } from "./state/stack-log.ts";

/** One stack, to look at. */
export interface Stack {
  readonly node: Node;
  readonly name: string;
  readonly paths: StackPaths;
  readonly log: StackLog;
  readonly journal: Journal;
  /** The step that its work is in. */
  readonly step?: StepName | undefined;
  /** Says that this step begins. `detail` names what it works on, such as the job. */
  enter(step: StepName, detail?: string): void;
}

type StepListener = (step: StepName, detail: string) => void;

/** One stack, to change. */
export interface LockedStack extends Stack {
  readonly lock: Lock;
  /** Stores the change durably; only then does `journal` show it. */
  record(change: Partial<Journal>): Promise<void>;
  /** Runs `work`, and tells `onStep` of each step that it enters. */
  tracking<T>(onStep: StepListener, work: () => Promise<T>): Promise<T>;
}

export interface LockWait {
  /** How long to wait for a live holder. */
  readonly waitMs: number;
  readonly signal: AbortSignal;
}

const BRIEF_WAIT_MS = 5000;
const LOCK_POLL_MS = 200;
/** How long a Compose that outlived its tugd may go on. Most finish within it; one that hangs never would. */
const ORPHAN_GRACE_MS = 15_000;
const ORPHAN_END_MS = 60_000;

const NO_JOURNAL = emptyJournal();

export function stackOf(node: Node, name: string, journal: Journal = NO_JOURNAL): Stack {
  const paths = stackPaths(node.stateDir, name);
  return { node, name, paths, log: openStackLog(node, paths, name), journal, enter: () => undefined };
}

/** Reads a stack's state without its lock, and changes nothing. */
export async function viewStack(node: Node, name: string): Promise<Stack> {
  const stack = stackOf(node, name);
  return { ...stack, journal: (await peekStored(node.disk, stack.paths.journal, JOURNAL)) ?? (await rebuild(stack)) };
}

export async function withStack<T>(
  node: Node,
  name: string,
  wait: LockWait,
  work: (stack: LockedStack) => Promise<T>,
): Promise<T> {
  const stack = stackOf(node, name);
  await node.disk.makeFolder(stack.paths.root);
  // Secrets lie beneath it, so it is closed even where someone made the state folder by hand.
  if ((await node.disk.stat(stack.paths.root))?.mode !== 0o700) await node.disk.chmod(stack.paths.root, 0o700);
  const lock = await takeLock(stack, wait);
  try {
    let journal = await loadJournal(stack);
    if (journal.by_hand) {
      // The lock was free, so whoever began that has died, and what is still down is ill.
      journal = { ...journal, by_hand: undefined };
      await writeStored(node.disk, stack.paths.journal, JOURNAL, journal).catch(() => undefined);
    }
    let step: StepName | undefined;
    let listener: StepListener | undefined;
    await learnSecrets(stack);
    return await work({
      ...stack,
      lock,
      get journal() {
        return journal;
      },
      get step() {
        return step;
      },
      enter(next, detail = "") {
        // A rollback starts containers and waits for them too, and stays a rollback throughout.
        if ((step === next && !detail) || step === "rollback") return;
        step = next;
        listener?.(next, detail);
      },
      tracking(onStep, tracked) {
        listener = onStep;
        return tracked().finally(() => {
          step = listener = undefined;
        });
      },
      async record(change) {
        const next = { ...journal, ...change };
        await writeCopies(node.disk, stack.paths, journal, next);
        await writeStored(node.disk, stack.paths.journal, JOURNAL, next);
        journal = next;
      },
    });
  } finally {
    await stack.log.flush();
    lock.release();
  }
}

async function takeLock({ node, name, paths, log }: Stack, { waitMs, signal }: LockWait): Promise<Lock> {
  const { clock, locks } = node;
  const began = clock.elapsed();
  let limitMs = waitMs;
  for (let tries = 1; ; tries++) {
    const lock = await locks.tryAcquire(paths.lock);
    if (lock) return lock;
    const waitedMs = clock.elapsed() - began;
    const orphans = locks.orphans(paths.lock);
    if (orphans.length > 0) limitMs = Math.max(waitMs, ORPHAN_END_MS);
    if (waitedMs >= limitMs) {
      throw new Failure("STACK_BUSY", `Another tugd is at work on ${name}.`, {
        remedy: "Try again when it has finished.",
      });
    }
    // The daemon tries for a moment, again and again, and would fill the stack's log during a restart.
    if (tries === 2 && limitMs > BRIEF_WAIT_MS)
      log.info(`Waiting for ${orphans.length > 0 ? "a Compose that outlived its tugd" : "other work on it"}.`);
    if (orphans.length > 0 && waitedMs >= ORPHAN_GRACE_MS) {
      log.warn("Ending a Compose that outlived its tugd.");
      for (const orphan of orphans) orphan.end();
    }
    await clock.sleep(LOCK_POLL_MS, signal);
  }
}

async function loadJournal(stack: Stack): Promise<Journal> {
  const { node, paths } = stack;
  try {
    return (await readStored(node.disk, paths.journal, JOURNAL)) ?? (await rebuild(stack));
  } catch (error) {
    if (isFailure(error, "STATE_DAMAGED")) await writeStored(node.disk, paths.journal, JOURNAL, await rebuild(stack));
    throw error;
  }
}

/** With its journal gone, a stack is still what `current` points to; forgetting that would orphan its containers. */
async function rebuild({ node, paths, log }: Stack): Promise<Journal> {
  const copies = await Promise.all(
    COPY_NAMES.map((copy) =>
      readCopy(node.disk, paths, copy).catch((error: unknown) => {
        if (!isFailure(error, "STATE_DAMAGED")) throw error;
        log.warn(
          `${error.message} Where the data lies is now known only from the containers and any adoption receipt.`,
        );
        return {};
      }),
    ),
  );
  // Someone else may be running it by now.
  const released = (await node.disk.stat(handoffReceipt(paths, "release"))) !== undefined;
  const ownership: Journal = Object.assign(emptyJournal(), ...copies, { released });
  const link = await node.disk.readLink(paths.current);
  if (!link) return ownership;
  const current = basename(link);
  // Ids sort by time. An older release was retained because it was healthy; a newer one may never have run.
  const ids = (await node.disk.list(paths.releases)).filter((id) => id <= current);
  const read = await Promise.all(ids.map((id) => readRelease(node.disk, paths, id).catch(() => [])));
  const releases = read.flat();
  const ranOnce = ({ services }: Release): string[] =>
    Object.keys(services).filter((name) => ["job", "one-shot"].includes(services[name]?.role ?? ""));
  return {
    ...ownership,
    current: {
      release: current,
      sha: releases.find(({ id }) => id === current)?.sha ?? "",
      generation: null,
      origin: "local",
    },
    healthy: releases.map(({ id, sha }) => ({ release: id, sha })),
    history: [...new Set(releases.map(({ sha }) => sha).reverse())].reverse(),
    finished: Object.fromEntries(releases.map((release) => [release.sha, ranOnce(release)])),
  };
}

/** A release never changes, so it is read once for each node, and again before the redactor forgets its values. */
const learnt = new WeakMap<Node, Map<string, number>>();
const RELEARN_MS = 60_000;

/** Containers print what they were given, so every retained value must be known before their logs are read. */
export async function learnSecrets(stack: Stack): Promise<void> {
  const { node, paths } = stack;
  const { redactor, clock } = node;
  const known = learnt.get(node) ?? new Map<string, number>();
  learnt.set(node, known);
  for (const [dir, atMs] of known) if (clock.elapsed() - atMs > RELEARN_MS) known.delete(dir);
  for (const id of await node.disk.list(paths.releases)) {
    if (known.has(releaseDir(paths, id))) continue;
    const secrets = await readSecrets(node.disk, paths, id).catch(() => undefined);
    redactor.add(...(secrets?.values() ?? []));
    await learnStoredValues(stack, id).then(
      () => secrets && known.set(releaseDir(paths, id), clock.elapsed()),
      () => undefined,
    );
  }
}

/** tugd runs something as this stack, or is about to. */
export function isManaged({ journal }: Stack): boolean {
  return !journal.released && (journal.current !== null || journal.intent !== null);
}
