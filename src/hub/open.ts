import { setMaxListeners } from "node:events";
import { messageOf } from "../core/failure.ts";
import type { Clock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import { databaseOf, openHubStore, removeScratch } from "./backup/place.ts";
import type { Hub } from "./hub.ts";
import { guard, identify, modules, routes } from "./modules.ts";
import type { HubSettings } from "./settings.ts";
import { isDatabaseAway, openFailure } from "./store/failures.ts";

/** In case a signal was lost, as after a commit whose reply was. */
const IDLE_PAUSE_MS = 15_000;

export interface OpenHub extends Hub {
  /** Ends long polls and background work. `close` does this too. */
  beginStop(): void;
}

/** A hub that is ready for `serve`. */
export async function openHub(settings: HubSettings, clock: Clock, log: Log): Promise<OpenHub> {
  const place = { ...settings, masterKeyFile: settings.vault?.masterKeyFile };
  // First, for it may be what has filled the disk.
  await removeScratch(settings.dataDir);
  const store = await openHubStore(place, clock, log, settings.limits.disk_reserve_bytes);
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const loops: Promise<void>[] = [];
  let closing: Promise<void> | undefined;

  const hub: OpenHub = {
    ...store,
    clock,
    log,
    settings,
    routes,
    identify: (...args) => identify(hub, ...args),
    guard: (...args) => guard(hub, ...args),
    stopping: stop.signal,
    every: (...args) => void loops.push(repeat(hub, ...args)),
    beginStop: () => stop.abort(),
    close: () => (closing ??= close()),
  };

  async function close(): Promise<void> {
    stop.abort();
    await Promise.all(loops);
    for (const module of modules)
      await module.stop?.(hub).catch((error) => log.warn(`While stopping: ${messageOf(error)}`));
    await store.close();
  }

  try {
    for (const module of modules) await module.start?.(hub);
  } catch (error) {
    await hub.close();
    throw isDatabaseAway(error) ? openFailure(error, place.databaseUrl ? undefined : databaseOf(place)) : error;
  }
  return hub;
}

async function repeat(hub: Hub, ...[name, when, work]: Parameters<Hub["every"]>): Promise<void> {
  let nap = new AbortController();
  let idle = false;
  const rouse = (): void => nap.abort(name);
  if (when.topic) hub.bus.on(when.topic, rouse);
  hub.stopping.addEventListener("abort", rouse);
  while (!hub.stopping.aborted) {
    await hub.clock.sleep(idle ? IDLE_PAUSE_MS : when.pauseMs, nap.signal).catch(() => undefined);
    if (hub.stopping.aborted) return;
    nap = new AbortController();
    idle = (await work().catch((error) => hub.log.warn(`${name} failed: ${messageOf(error)}`))) === "idle";
  }
}
