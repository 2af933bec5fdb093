import { randomUUID } from "node:crypto";
import { inspectBundle } from "../../bundle/inspect.ts";
import { RENDERER } from "../../bundle/manifest.ts";
import type { BundleSummary } from "../../bundle/types.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import { Reply } from "../http/route.ts";
import { type Hub, perHub } from "../hub.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { envLock } from "./lookup.ts";
import type { TenancyTables } from "./tables.ts";

type BundleRow = TenancyTables["bundles"];

export interface BundleAddress {
  readonly envId: string;
  readonly stack: string;
  readonly sha: string;
}

const CHUNK_BYTES = 512 * 1024;
export const STORE_LOCK = "bundle-store";

/** Uploads that are under way take room too. */
const arrivingOf = perHub(() => ({ bytes: 0 }));

/** Writes an archive to the database as it passes, so that no more than a chunk of it is ever in memory. */
class ArchiveWriter {
  readonly id = randomUUID();
  size = 0;
  #seq = 0;
  #held: Uint8Array[] = [];

  constructor(private readonly hub: Hub) {}

  async *passing(source: AsyncIterable<Uint8Array>, roomBytes: number): AsyncGenerator<Uint8Array> {
    let heldBytes = 0;
    for await (const piece of source) {
      this.size += piece.length;
      arrivingOf(this.hub).bytes += piece.length;
      if (arrivingOf(this.hub).bytes > roomBytes) throw storeFull(this.hub);
      this.#held.push(piece);
      heldBytes += piece.length;
      if (heldBytes >= CHUNK_BYTES) {
        await this.flush(this.hub.db);
        heldBytes = 0;
      }
      yield piece;
    }
  }

  async flush(db: Db): Promise<void> {
    if (this.#held.length === 0) return;
    const chunk = {
      archive_id: this.id,
      seq: this.#seq++,
      written_at: this.hub.clock.now(),
      data: Buffer.concat(this.#held),
    };
    this.#held = [];
    await db.insertInto("bundle_chunks").values(chunk).execute();
  }

  /** Pruning takes old chunks for those of a dead upload, and a clock that jumps ahead makes them old. */
  async requireWhole(db: Db): Promise<void> {
    const chunks = await db.selectFrom("bundle_chunks").select("seq").where("archive_id", "=", this.id).execute();
    if (chunks.length === this.#seq) return;
    throw new Failure("HUB_UNAVAILABLE", "By the hub's clock the upload took too long, and its start was dropped.", {
      remedy: "Publish it again.",
    });
  }
}

/** Verifies a bundle while storing it. Nothing refers to it until all of it has been found good. */
export async function storeBundle(
  hub: Hub,
  at: BundleAddress,
  source: AsyncIterable<Uint8Array>,
  actor: string,
): Promise<void> {
  const archive = new ArchiveWriter(hub);
  try {
    const summary = await inspectBundle(archive.passing(source, await roomFor(hub, hub.db, at)));
    refuseOther(summary, at);
    await archive.flush(hub.db);
    await hub.write([envLock(at.envId), STORE_LOCK], async (tx) => {
      // Others may have been kept meanwhile, by other hubs too.
      if (archive.size > (await roomFor(hub, tx.db, at))) throw storeFull(hub);
      await archive.requireWhole(tx.db);
      await keep(tx, at, summary, archive, actor);
    });
  } catch (error) {
    // The commit may have gone through though its reply was lost. What this misses, pruning finds.
    const kept = hub.db.selectFrom("bundles").select("archive_id");
    await hub.db
      .deleteFrom("bundle_chunks")
      .where("archive_id", "=", archive.id)
      .where("archive_id", "not in", kept)
      .execute()
      .catch(() => undefined);
    throw error;
  } finally {
    arrivingOf(hub).bytes -= archive.size;
  }
}

/** A copy that the hub has already does not count, so a full store still takes a publish of what it holds. */
async function roomFor(hub: Hub, db: Db, { envId, sha }: BundleAddress): Promise<number> {
  const { used } = await db
    .selectFrom("bundles")
    .select((eb) => eb.fn.sum<number | null>("size_bytes").as("used"))
    .where((eb) => eb.not(eb.and({ env_id: envId, sha })))
    .executeTakeFirstOrThrow();
  return hub.settings.limits.bundle_store_bytes - (used ?? 0);
}

function refuseOther({ sha, manifest }: BundleSummary, at: BundleAddress): void {
  if (sha !== at.sha) {
    throw new Failure("BUNDLE_SHA_MISMATCH", `The bundle's sha is ${shortSha(sha)}, not ${shortSha(at.sha)}.`, {
      remedy: "Publish it again.",
    });
  }
  if (manifest.stack !== at.stack)
    throw new Failure("INPUT_INVALID", `The bundle is for the stack ${manifest.stack}, not ${at.stack}.`);
  if (manifest.renderer !== RENDERER)
    throw new Failure("BUNDLE_RENDERER", `The bundle's renderer is ${manifest.renderer}, not ${RENDERER}.`);
  if (manifest.env_id && manifest.env_id !== at.envId) {
    throw new Failure("BUNDLE_ENV_MISMATCH", `The bundle is for the environment ${manifest.env_id}, not ${at.envId}.`, {
      remedy: "Publish it there, or change `env_id` in tugd.yaml.",
    });
  }
}

async function keep(
  tx: Tx,
  at: BundleAddress,
  summary: BundleSummary,
  archive: ArchiveWriter,
  actor: string,
): Promise<void> {
  const before = await findBundle(tx.db, at.envId, at.sha);
  // A signature is no part of the sha. A signed copy replaces the stored one; an unsigned copy never strips it.
  const stored =
    before && !summary.signature
      ? before
      : { archive_id: archive.id, size_bytes: archive.size, signed: summary.signature ? 1 : 0 };
  const columns = {
    archive_id: stored.archive_id,
    size_bytes: stored.size_bytes,
    signed: stored.signed,
    uploaded_at: tx.now,
  };
  await tx.db
    .insertInto("bundles")
    .values({ env_id: at.envId, sha: at.sha, stack: at.stack, manifest: JSON.stringify(summary.manifest), ...columns })
    .onConflict((conflict) => conflict.columns(["env_id", "sha"]).doUpdateSet(columns))
    .execute();
  if (before)
    await tx.db
      .deleteFrom("bundle_chunks")
      .where("archive_id", "=", stored === before ? archive.id : before.archive_id)
      .execute();
  if (stored === before) return;
  const signed = summary.signature ? `, signed by ${summary.signature.public_key}` : "";
  tx.event({
    actor,
    envId: at.envId,
    stack: at.stack,
    kind: "bundle.uploaded",
    detail: `${shortSha(at.sha)}, ${archive.size} bytes${signed}.`,
  });
}

function storeFull(hub: Hub): Failure {
  return new Failure(
    "TOO_LARGE",
    `The hub's bundles would take more than ${hub.settings.limits.bundle_store_bytes} bytes.`,
    {
      remedy: "Raise `bundle_store_bytes` or lower `bundles_per_stack` with `tugd hub serve --limit`.",
    },
  );
}

export function findBundle(db: Db, envId: string, sha: string): Promise<BundleRow | undefined> {
  return db.selectFrom("bundles").selectAll().where("env_id", "=", envId).where("sha", "=", sha).executeTakeFirst();
}

export function bundleReply(db: Db, bundle: BundleRow): Reply {
  const headers = {
    "content-type": "application/gzip",
    "content-length": String(bundle.size_bytes),
    "x-bundle-sha": bundle.sha,
  };
  return new Reply(200, headers, chunksOf(db, bundle));
}

async function* chunksOf(db: Db, { archive_id, size_bytes }: BundleRow): AsyncGenerator<Uint8Array> {
  for (let seq = 0, sent = 0; sent < size_bytes; seq++) {
    const chunk = await db
      .selectFrom("bundle_chunks")
      .select("data")
      .where("archive_id", "=", archive_id)
      .where("seq", "=", seq)
      .executeTakeFirst();
    if (!chunk) throw new Failure("HUB_UNAVAILABLE", "The bundle was replaced while it was being sent.");
    sent += chunk.data.length;
    yield chunk.data;
  }
}
