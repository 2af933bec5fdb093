import type { Clock } from "../../../platform/clock.ts";

/** A heartbeat is true only now, so a slow hub must not make it old before it is sent. */
const PATIENCE_MS = 1000;

export type SingleFile = <T>(send: () => Promise<T>) => Promise<T>;

/** Sends heartbeats one after another. Side by side, each stack would keep a connection of its own open on the hub. */
export function singleFile(clock: Clock): SingleFile {
  let last: Promise<unknown> = Promise.resolve();
  return (send) => {
    const waited = new AbortController();
    const sent = Promise.race([last, clock.sleep(PATIENCE_MS, waited.signal)])
      .finally(() => waited.abort())
      .then(send);
    last = sent.catch(() => undefined);
    return sent;
  };
}
