import type { Hub } from "../hub.ts";
import { shrink } from "../store/shrink.ts";
import type { Tx } from "../store/transaction.ts";
import { STORE_LOCK } from "./bundles.ts";
import { envLock } from "./lookup.ts";

export const PRUNE_EVERY_MS = 5 * 60_000;
/** Longer than any upload, or than the time between an upload and its publish. */
const UPLOAD_GRACE_MS = 60 * 60_000;
const REVOKED_KEPT_MS = 30 * 86_400_000;

/** Keeps the database within the hub's limits. Reports are trimmed as they arrive. */
export async function prune(hub: Hub): Promise<void> {
  const { db, settings } = hub;
  await pruneEvents(hub);
  const longRevoked = db
    .selectFrom("nodes")
    .select("node_id")
    .where("revoked_at", "<", hub.clock.now() - REVOKED_KEPT_MS);
  for (const table of ["reports", "applied_releases"] as const) {
    await db.deleteFrom(table).where("node_id", "in", longRevoked).execute();
  }
  for (const { env_id } of await db.selectFrom("environments").select("env_id").execute()) {
    await hub.write(envLock(env_id), async (tx) => {
      await pruneChanges(tx, env_id, settings.limits.changes_per_stack);
      await pruneBundles(hub, tx, env_id);
    });
  }
  await hub.write(STORE_LOCK, (tx) =>
    tx.db
      .deleteFrom("bundle_chunks")
      .where("archive_id", "not in", tx.db.selectFrom("bundles").select("archive_id"))
      .where("written_at", "<", tx.now - UPLOAD_GRACE_MS)
      .execute(),
  );
  await shrink(hub);
}

/** Nodes' events are counted apart, so that neither a large fleet nor a captured node erases who did what. */
async function pruneEvents({ db, settings }: Hub): Promise<void> {
  for (const is of ["like", "not like"] as const) {
    const ofKind = db.selectFrom("events").select("id").where("actor", is, "node:%");
    await db
      .deleteFrom("events")
      .where("actor", is, "node:%")
      .where("id", "<=", ofKind.orderBy("id", "desc").limit(1).offset(settings.limits.events))
      .execute();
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
      await tx.db
        .deleteFrom("changes")
        .where((eb) => eb.and({ env_id, stack }))
        .where("kind", is, "join")
        .where("generation", "<=", ofKind.orderBy("generation", "desc").limit(1).offset(keep))
        .execute();
    }
  }
}

async function pruneBundles(hub: Hub, tx: Tx, envId: string): Promise<void> {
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
  if (old.length === 0) return;
  const needed = await shasInUse(hub, tx, envId);
  for (const { sha, archive_id } of old.filter((bundle) => !needed.has(bundle.sha))) {
    await tx.db.deleteFrom("bundles").where("env_id", "=", envId).where("sha", "=", sha).execute();
    await tx.db.deleteFrom("bundle_chunks").where("archive_id", "=", archive_id).execute();
  }
}

/** What nodes should run, what later nodes will get, and where a rollback would take each node. */
export async function shasInUse(hub: Hub, tx: Tx, envId: string): Promise<Set<string | null>> {
  const ranked = tx.db
    .selectFrom("applied_releases")
    .select((eb) => [
      "sha",
      eb.fn
        .agg<number>("row_number")
        .over((over) => over.partitionBy(["node_id", "stack"]).orderBy("position", "desc"))
        .as("age"),
    ])
    .where("env_id", "=", envId)
    .where("withdrawn", "=", 0)
    .where("node_id", "in", tx.db.selectFrom("nodes").select("node_id").where("revoked_at", "is", null));
  const rows = await tx.db
    .selectFrom("assignments")
    .select("sha")
    .where("env_id", "=", envId)
    .union(tx.db.selectFrom("targets").select("sha").where("env_id", "=", envId))
    .union(tx.db.selectFrom(ranked.as("ranked")).select("sha").where("age", "<=", 2))
    .execute();
  const needed = new Set(rows.map((row) => row.sha));
  for (const area of hub.areas) for (const sha of (await area.bundlesInUse?.(hub, tx, envId)) ?? []) needed.add(sha);
  return needed;
}
