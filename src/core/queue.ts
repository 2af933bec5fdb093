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
