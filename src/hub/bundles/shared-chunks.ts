import { type Hub, perHub } from "../hub.ts";

type Reading = Promise<Buffer | undefined>;

/** Gives a chunk's bytes, by `read` or from someone who has just read them. */
export type ShareChunk = (name: string, read: () => Reading) => Reading;

/** About 16 MiB. */
const CHUNKS_KEPT = 32;
const KEPT_MS = 2000;

/** A publish has a whole fleet fetch one bundle at once, so a chunk is read and decrypted once for all who are at it. */
export const sharedChunksOf = perHub((hub: Hub): ShareChunk => {
  const recent = new Map<string, { readonly reading: Reading; readonly atMs: number }>();
  return (name, read) => {
    const nowMs = hub.clock.elapsed();
    for (const [oldest, { atMs }] of recent) {
      if (recent.size <= CHUNKS_KEPT && nowMs - atMs < KEPT_MS) break;
      recent.delete(oldest);
    }
    const found = recent.get(name);
    if (found) return found.reading;
    const reading = read();
    recent.set(name, { reading, atMs: nowMs });
    reading.catch(() => recent.delete(name));
    return reading;
  };
});
