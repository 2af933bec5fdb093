import { gunzip } from "./gzip.ts";
import { readTar } from "./tar-reader.ts";
import type { BundleSummary } from "./types.ts";
import { discard, verifyEntries } from "./verify.ts";

/** Reads a gzipped bundle through with every check of unpacking, and writes nothing. */
export async function inspectBundle(source: AsyncIterable<Uint8Array>): Promise<BundleSummary> {
  return (await verifyEntries(readTar(gunzip(source)), discard)).summary();
}
