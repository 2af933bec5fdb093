import { setImmediate as settle } from "node:timers/promises";

/** Time that passes only when the test says so. */
export function manualClock() {
  let nowMs = 0;
  const sleepers = new Set<{ atMs: number; wake(): void }>();
  return {
    now: () => nowMs,
    elapsed: () => nowMs,
    sleep: (ms: number, signal?: AbortSignal) =>
      new Promise<void>((wake, reject) => {
        sleepers.add({ atMs: nowMs + ms, wake });
        if (signal) signal.onabort = () => reject(signal.reason);
      }),
    async pass(ms: number) {
      await settle();
      for (const endMs = nowMs + ms; nowMs < endMs; await settle()) {
        nowMs += 100;
        for (const sleeper of sleepers) if (sleeper.atMs <= nowMs && sleepers.delete(sleeper)) sleeper.wake();
      }
    },
  };
}
