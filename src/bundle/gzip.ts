import { pipeline, Readable } from "node:stream";
import { createGunzip, createGzip } from "node:zlib";
import { capped } from "../core/chunks.ts";
import { messageOf } from "../core/failure.ts";
import { inMib, invalidBundle, LIMITS, pastLimit } from "./limits.ts";

/** Errors reach the reader through the last stream. */
function through(source: AsyncIterable<Uint8Array>, stream: NodeJS.ReadWriteStream): AsyncIterable<Buffer> {
  return pipeline(Readable.from(source, { objectMode: false }), stream, () => undefined) as AsyncIterable<Buffer>;
}

export function gzip(source: AsyncIterable<Uint8Array>): AsyncIterable<Buffer> {
  return through(source, createGzip());
}

/** An error of `source` passes through unchanged: a lost connection is not a damaged bundle. */
export async function* gunzip(source: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  let sourceFailure: { error: unknown } | undefined;
  async function* watched(): AsyncGenerator<Uint8Array> {
    try {
      yield* limited(source);
    } catch (error) {
      sourceFailure = { error };
      throw error;
    }
  }
  try {
    yield* limited(through(watched(), createGunzip()));
  } catch (error) {
    if (sourceFailure) throw sourceFailure.error;
    const fromZlib = String((error as NodeJS.ErrnoException).code).startsWith("Z_");
    throw fromZlib ? invalidBundle(`The bundle is damaged, cut short or not gzip (${messageOf(error)}).`) : error;
  }
}

function limited<Chunk extends Uint8Array>(chunks: AsyncIterable<Chunk>): AsyncGenerator<Chunk> {
  return capped(chunks, LIMITS.archiveBytes, () => pastLimit(`${inMib(LIMITS.archiveBytes)} for the archive`));
}
