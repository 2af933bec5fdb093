import { removeArchive } from "../bundles/archives.ts";
import { pruneLayers } from "../bundles/layers.ts";
import { pruneEvents } from "../fleet/events.ts";
import type { Hub } from "../hub.ts";
import { pruneRevisions, shasInUse } from "../reconcile/in-use.ts";
import { envLock } from "../store/lookup.ts";
import { shrink } from "../store/room.ts";
import type { Tx } from "../store/transaction.ts";

export const PRUNE_EVERY_MS = 5 * 60_000;
/** Longer than any upload, or than the time between an upload and its publish. */
const UPLOAD_GRACE_MS = 60 * 60_000;
/** Over a slow line, the first layer of a publish may come hours before its bundle. */
const LAYER_GRACE_MS = 86_400_000;
const REVOKED_KEPT_MS = 30 * 86_400_000;

/**
 * Keeps the database within the hub's limits, and works on a full disk. Reports are trimmed as they arrive. An
 * archive of no bundle is kept for `uploadGraceMs`, in case it is still arriving.
 */
export async function prune(hub: Hub, uploadGraceMs = UPLOAD_GRACE_MS): Promise<void> {
  const { db, settings } = hub;
  const envIds = (await db.selectFrom("environments").select("env_id").execute()).map((row) => row.env_id);
  // Bundles come first, for they give the most room.
  for (const envId of envIds) {
    for (const id of await hub.write(envLock(envId), (tx) => pruneBundles(hub, tx, envId)))
      await removeArchive(hub, id);
    for (const id of await hub.write(envLock(envId), (tx) => pruneLayers(tx.db, envId, tx.now - LAYER_GRACE_MS)))
      await removeArchive(hub, id);
  }
  const strays = await db
    .selectFrom("bundle_chunks")
    .select("archive_id")
    .where("archive_id", "not in", db.selectFrom("bundles").select("archive_id"))
    .where("archive_id", "not in", db.selectFrom("image_layers").select("archive_id"))
    .where("archive_id", "not in", db.selectFrom("packages").select("archive_id"))
    // A large layer can take longer than that to arrive, so it is the last chunk that counts.
    .groupBy("archive_id")
    .having((eb) => eb.fn.max("written_at"), "<=", hub.clock.now() - uploadGraceMs)
    .execute();
  for (const { archive_id } of strays) await removeArchive(hub, archive_id);
  await pruneEvents(hub);
  await pruneRevoked(hub);
  for (const envId of envIds) {
    await hub.write(envLock(envId), (tx) => pruneChanges(tx, envId, settings.limits.changes_per_stack));
    await hub.write(envLock(envId), (tx) => pruneRevisions(tx, envId));
  }
  await shrink(hub);
}

async function pruneRevoked(hub: Hub): Promise<void> {
  const longRevoked = hub.db
    .selectFrom("nodes")
    .select("node_id")
    .where("revoked_at", "<", hub.clock.now() - REVOKED_KEPT_MS);
  for (const table of ["reports", "applied_releases"] as const) {
    const left = await hub.db
      .selectFrom(table)
      .select("node_id")
      .distinct()
      .where("node_id", "in", longRevoked)
      .execute();
    for (const { node_id } of left) {
      await hub.write([], (tx) =>
        tx.db.deleteFrom(table).where("node_id", "=", node_id).where("node_id", "in", longRevoked).execute(),
      );
    }
  }
}

/** Nodes that join are counted apart, so that a growing fleet does not push publishes out of the history. */
async function pruneChanges(tx: Tx, env_id: string, keep: number): Promise<void> {
  for (const { stack } of await tx.db.selectFrom("stacks").select("stack").where("env_id", "=", env_id).execute()) {
    for (const is of ["=", "!="] as const) {
      const ofKind = tx.db
        .selectFrom("changes")
        .select("generation")
        .where((eb) => eb.and({ env_id, stack }))
        .where("kind", is, "join");
      const pruned = await tx.db
        .deleteFrom("changes")
        .where((eb) => eb.and({ env_id, stack }))
        .where("kind", is, "join")
        .where("generation", "<=", ofKind.orderBy("generation", "desc").limit(1).offset(keep))
        .returning("generation")
        .execute();
      for (const { generation } of pruned) {
        await tx.db
          .deleteFrom("outcomes")
          .where((eb) => eb.and({ env_id, stack, generation }))
          .execute();
      }
    }
  }
}

/** Gives the archives that no bundle refers to any more. */
async function pruneBundles(hub: Hub, tx: Tx, envId: string): Promise<string[]> {
  const bundles = await tx.db
    .selectFrom("bundles")
    .select(["sha", "stack", "archive_id", "uploaded_at"])
    .where("env_id", "=", envId)
    .orderBy("uploaded_at", "desc")
    .execute();
  const counts = new Map<string, number>();
  const old = bundles.filter(({ stack, uploaded_at }) => {
    const rank = (counts.get(stack) ?? 0) + 1;
    counts.set(stack, rank);
    return rank > hub.settings.limits.bundles_per_stack && uploaded_at < tx.now - UPLOAD_GRACE_MS;
  });
  if (old.length === 0) return [];
  const needed = await shasInUse(tx.db, envId);
  const unused = old.filter((bundle) => !needed.has(bundle.sha));
  for (const { sha } of unused)
    await tx.db.deleteFrom("bundles").where("env_id", "=", envId).where("sha", "=", sha).execute();
  return unused.map((bundle) => bundle.archive_id);
}
