export interface Queue {
  /** Runs `work` when it is next. */
  <T>(work: () => Promise<T>): Promise<T>;
  /** Waits for a place, and gives the function that frees it. `signal` ends the wait, with its reason. */
  enter(signal?: AbortSignal): Promise<() => void>;
  /** Whether a newcomer would have to wait. */
  isFull(): boolean;
}

/** First come, first served, `width` at a time. Work that fails holds up nothing behind it. */
export function createQueue(width: () => number = () => 1): Queue {
  const waiting = new Set<() => void>();
  const inside = new Set<unknown>();

  const isFull = (): boolean => inside.size >= width();

  function admit(): void {
    for (const begin of waiting) {
      if (isFull()) return;
      waiting.delete(begin);
      inside.add(begin);
      begin();
    }
  }

  function enter(signal?: AbortSignal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const giveUp = (): void => {
        waiting.delete(begin);
        reject(signal?.reason);
      };
      const begin = (): void => {
        signal?.removeEventListener("abort", giveUp);
        resolve(() => {
          inside.delete(begin);
          admit();
        });
      };
      signal?.addEventListener("abort", giveUp);
      waiting.add(begin);
      admit();
    });
  }

  return Object.assign(<T>(work: () => Promise<T>) => enter().then((leave) => (async () => work())().finally(leave)), {
    enter,
    isFull,
  });
}

/** Like `Promise.all`, but nothing is still at work when it fails, and the failure is the first in the list. */
export async function together<const T extends readonly unknown[]>(
  work: T,
): Promise<{ [K in keyof T]: Awaited<T[K]> }> {
  for (const result of await Promise.allSettled(work)) if (result.status === "rejected") throw result.reason;
  return Promise.all(work);
}
