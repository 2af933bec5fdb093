// A channel between two hubs of one PostgreSQL. Hubs need no route to each other, so its frames go through a table,
// encrypted, a few batches at a time.
import { messageOf } from "../../core/failure.ts";
import { type Channel, type Frame, Inbox } from "../../platform/channel.ts";
import type { Hub } from "../hub.ts";
import { decryptBytes, encryptBytes } from "../keys/cipher.ts";
import { keyringOf } from "../keys/keyring.ts";
import type { RelayTables } from "./tables.ts";

/** How many batches may wait for their reader. */
const WINDOW = 8;
const BATCH_BYTES = 2 ** 20;
/** The table is looked at often just after something was said, and less and less after that. */
const POLL_MS = { least: 2, most: 100 };
const KEEPALIVE_MS = 5000;
const SILENCE_MS = 30_000;
const KIND = { text: 0, binary: 1, close: 2 };
const HEADER_BYTES = 5;

type Side = "caller" | "node";

export interface Relay extends Channel {
  /** Resolves when it has closed and no longer uses the database. */
  readonly done: Promise<unknown>;
}

/** `side` says whose hub this is. */
export function openRelay(hub: Hub, task_id: string, side: Side): Relay {
  const { clock } = hub;
  const db = hub.db.withTables<RelayTables>();
  const other: Side = side === "caller" ? "node" : "caller";
  const [inbox, outbox] = [new Inbox(), new Inbox()];
  const closing = new AbortController();
  let activeMs = clock.elapsed();
  let nap: AbortController | undefined;
  const waiting = (reader: Side) => db.selectFrom("task_frames").where((eb) => eb.and({ task_id, reader }));
  const pauseMs = (sinceMs: number): number =>
    Math.min(POLL_MS.most, Math.max(POLL_MS.least, (clock.elapsed() - sinceMs) / 10));
  const close = (): void => {
    for (const box of [inbox, outbox]) box.end();
    closing.abort();
    nap?.abort();
  };

  async function read(): Promise<void> {
    const key = (await keyringOf(hub)).data;
    let next = 0;
    for (let silentMs = 0; !closing.signal.aborted && silentMs < SILENCE_MS; await inbox.room()) {
      const row = await waiting(side).select(["seal", "data"]).where("seq", "=", next).executeTakeFirst();
      if (!row) {
        const waitMs = pauseMs(activeMs);
        silentMs += waitMs;
        nap = new AbortController();
        await clock.sleep(waitMs, nap.signal).catch(() => undefined);
        continue;
      }
      const batch = decryptBytes(key, row, `task ${task_id} ${side} ${next}`);
      if (!batch) throw new Error("a batch cannot be decrypted");
      const taken = { task_id, reader: side, seq: next++ };
      silentMs = 0;
      if (batch.length > 0) activeMs = clock.elapsed();
      const frames = unpack(batch);
      for (const frame of frames) if (frame !== undefined) inbox.put(frame);
      await db
        .deleteFrom("task_frames")
        .where((eb) => eb.and(taken))
        .execute();
      if (frames.includes(undefined)) return;
    }
  }

  async function write(): Promise<void> {
    const key = (await keyringOf(hub)).data;
    for (let seq = 0, unread = 0; ; seq++, unread++) {
      for (const sinceMs = clock.elapsed(); unread >= WINDOW && !closing.signal.aborted; ) {
        unread = (await waiting(other).select("seq").execute()).length;
        if (unread >= WINDOW) await clock.sleep(pauseMs(sinceMs));
      }
      const frames = [await outbox.take()];
      for (let bytes = 0; !outbox.isEmpty && bytes < BATCH_BYTES; bytes += frames.at(-1)?.length ?? 0)
        frames.push(await outbox.take());
      const sealed = encryptBytes(key, pack(frames), `task ${task_id} ${other} ${seq}`);
      await db
        .insertInto("task_frames")
        .values({ task_id, reader: other, seq, ...sealed })
        .execute();
      if (frames[0] === undefined) return;
    }
  }

  async function keepAlive(): Promise<void> {
    for (;;) {
      await clock.sleep(KEEPALIVE_MS, closing.signal).catch(() => undefined);
      if (closing.signal.aborted) return;
      if (outbox.isEmpty) outbox.put("");
    }
  }

  const loops = [read, write, keepAlive].map((loop) =>
    loop()
      .catch((error: unknown) => hub.log.warn(`A task's relay to another hub failed: ${messageOf(error)}`))
      .finally(close),
  );
  return {
    receive: () => inbox.take(),
    send(frame) {
      outbox.put(frame);
      // An answer is likely to follow.
      activeMs = clock.elapsed();
      nap?.abort();
      return outbox.room();
    },
    close,
    closed: closing.signal,
    done: Promise.all(loops),
  };
}

/** `undefined` says that the channel is closed. An empty frame only shows that its hub lives, and is left out. */
function pack(frames: readonly (Frame | undefined)[]): Buffer {
  return Buffer.concat(
    frames.flatMap((frame) => {
      if (frame?.length === 0) return [];
      const data = Buffer.isBuffer(frame) ? frame : Buffer.from(frame ?? "");
      const header = Buffer.alloc(HEADER_BYTES);
      header[0] = frame === undefined ? KIND.close : Buffer.isBuffer(frame) ? KIND.binary : KIND.text;
      header.writeUInt32BE(data.length, 1);
      return [header, data];
    }),
  );
}

function unpack(batch: Buffer): (Frame | undefined)[] {
  const frames: (Frame | undefined)[] = [];
  for (let at = 0; at < batch.length; ) {
    const data = batch.subarray(at + HEADER_BYTES, at + HEADER_BYTES + batch.readUInt32BE(at + 1));
    frames.push(batch[at] === KIND.close ? undefined : batch[at] === KIND.binary ? data : data.toString());
    at += HEADER_BYTES + data.length;
  }
  return frames;
}
