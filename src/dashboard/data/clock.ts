import { store } from "./store.ts";

let hubAheadMs = 0;
const seconds = store(0);
setInterval(() => seconds.set(seconds.get() + 1), 1000);

export function setHubTime(now: number): void {
  hubAheadMs = now - Date.now();
}

/** Ages go by the hub's clock, since the browser's may be wrong. */
export function hubNow(): number {
  return Date.now() + hubAheadMs;
}

/** The hub's time, again each second. So an age grows whether or not the hub answers. */
export function useNow(): number {
  seconds.use();
  return hubNow();
}
