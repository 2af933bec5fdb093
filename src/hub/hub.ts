import type { Clock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import type { Area } from "./area.ts";
import type { HubSettings } from "./settings.ts";
import type { Store } from "./store/store.ts";

/** What every part of the hub is handed. */
export interface Hub extends Store {
  readonly clock: Clock;
  readonly log: Log;
  readonly settings: HubSettings;
  readonly areas: readonly Area[];
  /** Fires when the hub begins to shut down. */
  readonly stopping: AbortSignal;
  /**
   * Runs `work` after each pause until the hub stops, and at once when `topic` is signalled. Failures are logged.
   * Work that gives "idle" has nothing to do before the next signal, and its pause is then a long one.
   */
  every(name: string, when: { readonly pauseMs: number; readonly topic?: string }, work: () => Promise<unknown>): void;
}

/** Memory that an area keeps for each hub in the process: `const cacheOf = perHub(() => new Map())`. */
export function perHub<T>(create: (hub: Hub) => T): (hub: Hub) => T {
  const kept = new WeakMap<Hub, T>();
  return (hub) => {
    if (!kept.has(hub)) kept.set(hub, create(hub));
    return kept.get(hub) as T;
  };
}
