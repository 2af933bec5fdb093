// The bytes of a shipped image's layer, on their way between two engines.
import { createHash } from "node:crypto";
import { createGunzip } from "node:zlib";
import { capped } from "../core/chunks.ts";
import { Failure } from "../core/failure.ts";
import { shortDigest } from "../core/text.ts";
import type { Layer } from "../protocol/shipped.ts";
import { through } from "./archive.ts";

type Bytes = AsyncIterable<Uint8Array>;

function mismatch({ digest }: Layer): Failure {
  return new Failure("BUNDLE_SHA_MISMATCH", `The layer ${shortDigest(digest)} is not what its digest names.`, {
    remedy: "Publish it again with --ship-images.",
  });
}

/** Passes on what the gzipped bytes hold, and throws before their end unless that is the layer. */
export async function* inflated(layer: Layer, gzipped: Bytes): AsyncGenerator<Uint8Array> {
  const hash = createHash("sha256");
  let size = 0;
  try {
    for await (const piece of capped(through(gzipped, createGunzip()), layer.size, () => mismatch(layer))) {
      hash.update(piece);
      size += piece.length;
      yield piece;
    }
  } catch (error) {
    throw String((error as NodeJS.ErrnoException).code).startsWith("Z_") ? mismatch(layer) : error;
  }
  if (size !== layer.size || `sha256:${hash.digest("hex")}` !== layer.digest) throw mismatch(layer);
}

export async function measure(bytes: Bytes): Promise<Layer> {
  const hash = createHash("sha256");
  let size = 0;
  for await (const piece of bytes) {
    hash.update(piece);
    size += piece.length;
  }
  return { digest: `sha256:${hash.digest("hex")}`, size };
}
