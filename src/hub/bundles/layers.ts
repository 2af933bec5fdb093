// The layers of shipped images, stored as bundles are. A stack has a row for each that it may use, so that knowing a
// digest gives nobody another stack's image.
import { inflated } from "../../bundle/layers.ts";
import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { shortDigest, someOf } from "../../core/text.ts";
import { type Layer, layersIn, type Shipped } from "../../protocol/shipped.ts";
import { inScope, type OperatorCaller } from "../auth/caller.ts";
import type { Reply } from "../http/route.ts";
import type { Hub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { batches } from "../store/batches.ts";
import { isDiskFull } from "../store/failures.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { ArchiveWriter, archiveReply, STORE_LOCK } from "./archives.ts";
import { arrivingOf, noRoom, putChunk, removeUnused, roomFor, storeFull } from "./room.ts";

export interface LayerOwner {
  readonly envId: string;
  readonly stack: string;
}

/** Verifies a layer while storing it. */
export async function storeLayer(
  hub: Hub,
  { envId: env_id, stack }: LayerOwner,
  layer: Layer,
  source: AsyncIterable<Uint8Array>,
): Promise<void> {
  const now = (): number => hub.clock.now();
  const archive = new ArchiveWriter((await keyringOf(hub)).data, now, (chunk) => putChunk(hub, chunk));
  const arriving = arrivingOf(hub);
  const roomBytes = await roomFor(hub, hub.db);
  let size_bytes = 0;
  async function* passing(): AsyncGenerator<Uint8Array> {
    try {
      for await (const piece of source) {
        size_bytes += piece.length;
        arriving.bytes += piece.length;
        if (arriving.bytes > roomBytes) throw storeFull(hub);
        await archive.add(piece);
        yield piece;
      }
    } finally {
      arriving.bytes -= size_bytes;
    }
  }
  const keep = async (tx: Tx): Promise<void> => {
    if (size_bytes > (await roomFor(hub, tx.db))) throw storeFull(hub);
    await archive.requireWhole(tx.db);
    const key = { env_id, stack, digest: layer.digest };
    await keepRow(tx, { ...key, archive_id: archive.id, size_bytes });
  };
  try {
    for await (const _ of inflated(layer, passing()));
    await archive.flush();
    await hub.write([envLock(env_id), STORE_LOCK], keep, { canWait: true });
  } catch (error) {
    throw isDiskFull(error) ? noRoom() : error;
  } finally {
    // If this fails, the periodic pruning removes the chunks.
    await removeUnused(hub, [archive.id]).catch(() => undefined);
  }
}

type Row = Record<"env_id" | "stack" | "digest" | "archive_id", string> & { size_bytes: number };

/** One that is there stays, since nodes may be reading it. */
async function keepRow({ db, now: uploaded_at }: Tx, row: Row): Promise<void> {
  await db
    .insertInto("image_layers")
    .values({ ...row, uploaded_at })
    .onConflict((conflict) => conflict.columns(["env_id", "stack", "digest"]).doUpdateSet({ uploaded_at }))
    .execute();
}

/** Gives the stack those of the layers that the hub has for any stack within the caller's reach. Tells the others. */
export async function claimLayers(
  tx: Tx,
  { envId: env_id, stack }: LayerOwner,
  caller: OperatorCaller,
  digests: readonly string[],
): Promise<string[]> {
  const missing = new Set(digests);
  for (const batch of batches([...missing])) {
    const rows = await tx.db.selectFrom("image_layers").selectAll().where("digest", "in", batch).execute();
    const isOwn = (row: Row): number => Number(row.env_id === env_id && row.stack === stack);
    for (const row of rows.sort((a, b) => isOwn(b) - isOwn(a))) {
      if (!missing.has(row.digest) || !inScope(caller, row.env_id, row.stack)) continue;
      // Another environment may be pruning it just now. Whichever of the two comes second sees what the first did.
      const { numUpdatedRows } = await tx.db
        .updateTable("image_layers")
        .set({ uploaded_at: tx.now })
        .where((eb) => eb.and({ env_id: row.env_id, stack: row.stack, digest: row.digest }))
        .executeTakeFirstOrThrow();
      if (numUpdatedRows === 0n) continue;
      await keepRow(tx, { ...row, env_id, stack });
      missing.delete(row.digest);
    }
  }
  return [...missing];
}

export async function requireLayers(
  tx: Tx,
  owner: LayerOwner,
  caller: OperatorCaller,
  shipped: Shipped,
): Promise<void> {
  const digests = layersIn(shipped).map(({ digest }) => digest);
  const missing = await claimLayers(tx, owner, caller, digests);
  if (missing.length === 0) return;
  const names = Object.entries(shipped).flatMap(([name, images]) =>
    layersIn({ [name]: images }).some(({ digest }) => missing.includes(digest)) ? name : [],
  );
  throw new Failure("NOT_FOUND", `The hub lacks layers of ${someOf(names)}, which the bundle ships.`, {
    remedy: "Publish it with --ship-images from a machine that has them, and with --pull if it is a database's.",
  });
}

/** Nothing unless the bundle ships that layer. */
export async function layerReply(
  hub: Hub,
  bundle: { readonly env_id: string; readonly stack: string; readonly manifest: string },
  digest: string,
): Promise<Reply | undefined> {
  const { env_id, stack } = bundle;
  if (!digestsOf(bundle).includes(digest)) return undefined;
  const rows = hub.db.selectFrom("image_layers").select(["archive_id", "size_bytes"]);
  const row = await rows.where((eb) => eb.and({ env_id, stack, digest })).executeTakeFirst();
  const stored = row && { ...row, name: `the layer ${shortDigest(digest)} of ${stack}` };
  if (!stored) {
    const fact = `The hub has lost the layer ${shortDigest(digest)} of ${stack}; publish it again with --ship-images.`;
    throw new Failure("HUB_UNAVAILABLE", fact);
  }
  // The next publish is then told that the hub lacks it.
  const forget = ({ db }: Tx) => db.deleteFrom("image_layers").where("archive_id", "=", stored.archive_id).execute();
  return archiveReply(hub, stored, {}, () => hub.write(STORE_LOCK, forget));
}

function digestsOf({ manifest }: { readonly manifest: string }): string[] {
  return layersIn((JSON.parse(manifest) as Manifest).shipped).map(({ digest }) => digest);
}

/** Drops the layers that no bundle of their stack ships, unless they came `since`. Gives their archives. */
export async function pruneLayers(db: Db, env_id: string, since: number): Promise<string[]> {
  const rows = await db
    .selectFrom("image_layers")
    .select(["stack", "digest", "archive_id"])
    .where("env_id", "=", env_id)
    .where("uploaded_at", "<", since)
    .execute();
  const archives: string[] = [];
  for (const stack of new Set(rows.map((row) => row.stack))) {
    const bundles = db.selectFrom("bundles").select("manifest");
    const used = new Set((await bundles.where((eb) => eb.and({ env_id, stack })).execute()).flatMap(digestsOf));
    for (const { digest, archive_id } of rows.filter((row) => row.stack === stack && !used.has(row.digest))) {
      await db
        .deleteFrom("image_layers")
        .where((eb) => eb.and({ env_id, stack, digest }))
        .where("uploaded_at", "<", since)
        .execute();
      archives.push(archive_id);
    }
  }
  return archives;
}
