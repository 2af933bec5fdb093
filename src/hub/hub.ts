import type { Clock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import type { Access } from "../protocol/routes/contract.ts";
import type { Caller } from "./auth/caller.ts";
import type { HubRequest, Route } from "./http/route.ts";
import type { HubSettings } from "./settings.ts";
import type { Store } from "./store/store.ts";

/** What every part of the hub is handed. */
export interface Hub extends Store {
  readonly clock: Clock;
  readonly log: Log;
  readonly settings: HubSettings;
  readonly routes: readonly Route[];
  /** Whose bearer this is, if it is no operator's. */
  identify(bearer: string, access: Access, request: HubRequest): Promise<Caller | undefined>;
  /** Refuses, by throwing, a request that its caller is otherwise allowed to make. */
  guard(route: Route, caller: Caller): Promise<void>;
  /** Fires when the hub begins to shut down. */
  readonly stopping: AbortSignal;
  /**
   * Runs `work` after each pause until the hub stops, and at once when `topic` is signalled. Failures are logged.
   * Work that gives "idle" has nothing to do before the next signal, and its pause is then a long one.
   */
  every(name: string, when: { readonly pauseMs: number; readonly topic?: string }, work: () => Promise<unknown>): void;
}

/** A part of the hub. Parts call each other by name; this is only what the hub itself needs of one. */
export interface Module {
  readonly routes: readonly Route[];
  /** Before the hub serves. Background work starts here, with `hub.every`. */
  start?(hub: Hub): Promise<void>;
  /** After the last request, before the database closes. */
  stop?(hub: Hub): Promise<void>;
}

/** Memory that a module keeps for each hub in the process: `const cacheOf = perHub(() => new Map())`. */
export function perHub<T>(create: (hub: Hub) => T): (hub: Hub) => T {
  const kept = new WeakMap<Hub, T>();
  return (hub) => {
    if (!kept.has(hub)) kept.set(hub, create(hub));
    return kept.get(hub) as T;
  };
}
