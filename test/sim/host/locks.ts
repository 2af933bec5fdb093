import type { Lock, Locks } from "../../../src/platform/locks.ts";
import type { Process } from "../kernel/process.ts";
import type { FileSystem } from "./file-system.ts";

interface Held {
  readonly taker: Process;
  readonly holders: Set<Process>;
}

const BRIEF_RETRY_MS = 5;

/** One host's kernel locks. Each lasts for as long as any process that has it lives. */
export class LockTable {
  readonly #byPath = new Map<string, Held>();
  readonly #byLock = new WeakMap<Lock, Held>();

  constructor(private readonly files: FileSystem) {}

  inherit(lock: Lock, child: Process) {
    this.#byLock.get(lock)?.holders.add(child);
  }

  isHeld(path: string) {
    return this.#holders(path).length > 0;
  }

  locksOf(process: Process): Locks {
    return {
      tryAcquire: (path) =>
        process.soon(5, () => {
          if (!this.files.find(path)) this.files.create(path, "file", 0o600);
          return this.#take(path, process);
        }),
      orphans: (path) => {
        const orphans = this.#byPath.get(path)?.taker.alive ? [] : this.#holders(path);
        return orphans.map((orphan) => ({ end: () => process.alive && orphan.exit() }));
      },
      briefly: async (path, update) => {
        for (;;) {
          const lock = await process.now(() => this.#take(`${path}.lock`, process));
          if (lock) return update().finally(() => lock.release());
          await process.clock.sleep(BRIEF_RETRY_MS);
        }
      },
    };
  }

  #holders(path: string) {
    return [...(this.#byPath.get(path)?.holders ?? [])].filter(({ alive }) => alive);
  }

  #take(path: string, taker: Process) {
    if (this.#holders(path).length > 0) return undefined;
    const held = { taker, holders: new Set([taker]) };
    const lock: Lock = { inherit: { fd: 3, env: {} }, release: () => void held.holders.delete(taker) };
    this.#byPath.set(path, held);
    this.#byLock.set(lock, held);
    return lock;
  }
}
