import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { BundleSummary } from "../../bundle/types.ts";
import { inspectBundle } from "../../bundle/unpack.ts";
import { Failure, isFailure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import { Reply } from "../http/route.ts";
import { type Hub, perHub } from "../hub.ts";
import { decryptBytes, encryptBytes } from "../keys/cipher.ts";
import { keyringOf } from "../keys/keyring.ts";
import type { NodeTables } from "../stacks/tables.ts";
import type { Store } from "../store/store.ts";
import type { Db } from "../store/transaction.ts";

// A bundle's archive in the database: in chunks, so that no more than one is ever in memory, and each encrypted.

type BundleRow = NodeTables["bundles"];
type Chunk = NodeTables["bundle_chunks"];

const CHUNK_BYTES = 512 * 1024;
/** Few enough that removing them needs next to no room. */
const CHUNKS_PER_DELETE = 16;

export function sealChunk(key: Buffer, plain: Omit<Chunk, "seal">): Chunk {
  return { ...plain, ...encryptBytes(key, plain.data, contextOf(plain.archive_id, plain.seq)) };
}

function contextOf(archiveId: string, seq: number): string {
  return `bundle:${archiveId}:${seq}`;
}

export class ArchiveWriter {
  readonly id = randomUUID();
  chunks = 0;
  #held: Uint8Array[] = [];
  #heldBytes = 0;

  constructor(
    private readonly key: Buffer,
    private readonly now: () => number,
    private readonly put: (chunk: Chunk) => Promise<void>,
  ) {}

  async add(piece: Uint8Array): Promise<void> {
    this.#held.push(piece);
    this.#heldBytes += piece.length;
    if (this.#heldBytes >= CHUNK_BYTES) await this.flush();
  }

  async flush(): Promise<void> {
    if (this.#heldBytes === 0) return;
    const data = Buffer.concat(this.#held.splice(0));
    this.#heldBytes = 0;
    await this.put(sealChunk(this.key, { archive_id: this.id, seq: this.chunks++, written_at: this.now(), data }));
  }

  /**
   * Pruning deletes old chunks that no bundle refers to. After a clock jump, that can hit an upload that is under way.
   */
  async requireWhole(db: Db): Promise<void> {
    const chunks = await db.selectFrom("bundle_chunks").select("seq").where("archive_id", "=", this.id).execute();
    if (chunks.length === this.chunks) return;
    throw new Failure("HUB_UNAVAILABLE", "By the hub's clock the upload took too long, and its start was dropped.", {
      remedy: "Publish it again.",
    });
  }
}

/** What a reader of an archive hears when a chunk is missing or altered. */
export class DamagedArchive extends Failure {
  constructor({ name }: Archive) {
    super("HUB_UNAVAILABLE", `The hub's copy of ${name} is damaged; publish it again.`);
  }
}

/** A bundle's, or that of a shipped image's layer. */
export interface Archive extends Pick<BundleRow, "archive_id" | "size_bytes"> {
  readonly name: string;
}

export function archiveOf({ archive_id, size_bytes, sha, stack }: BundleRow): Archive {
  return { archive_id, size_bytes, name: `the bundle ${shortSha(sha)} of ${stack}` };
}

/** Those that a download has found damaged, so that the next download gets an error before any bytes are sent. */
const damagedOf = perHub(() => new Set<string>());

export async function archiveReply(
  hub: Hub,
  archive: Archive,
  headers: Record<string, string>,
  onDamage?: () => Promise<unknown>,
): Promise<Reply> {
  const damaged = damagedOf(hub);
  if (damaged.has(archive.archive_id)) throw new DamagedArchive(archive);
  const chunks = readArchive(hub.db, (await keyringOf(hub)).data, archive, sharedChunksOf(hub));
  const next = (): Promise<IteratorResult<Uint8Array>> =>
    chunks.next().catch(async (error: unknown) => {
      if (error instanceof DamagedArchive && !damaged.has(archive.archive_id)) {
        await onDamage?.();
        damaged.add(archive.archive_id);
        hub.log.error(error.detail);
      }
      throw error;
    });
  let chunk = await next();
  async function* body(): AsyncGenerator<Uint8Array> {
    for (; !chunk.done; chunk = await next()) yield chunk.value;
  }
  const own = { "content-type": "application/gzip", "content-length": String(archive.size_bytes) };
  return new Reply(200, { ...own, ...headers }, body());
}

export async function* readArchive(
  db: Db,
  key: Buffer,
  archive: Archive,
  share: ShareChunk = (_name, read) => read(),
): AsyncGenerator<Uint8Array> {
  const { archive_id, size_bytes } = archive;
  for (let seq = 0, sent = 0; sent < size_bytes; seq++) {
    const bytes = await share(contextOf(archive_id, seq), () => readChunk(db, key, archive_id, seq));
    sent += bytes?.length ?? 0;
    if (!bytes || sent > size_bytes) throw new DamagedArchive(archive);
    yield bytes;
  }
}

async function readChunk(db: Db, key: Buffer, archiveId: string, seq: number): Promise<Buffer | undefined> {
  const chunk = await db
    .selectFrom("bundle_chunks")
    .select(["seal", "data"])
    .where("archive_id", "=", archiveId)
    .where("seq", "=", seq)
    .executeTakeFirst();
  if (!chunk && !(await isKept(db, archiveId)))
    throw new Failure("HUB_UNAVAILABLE", "The bundle was replaced while it was being sent.");
  return chunk && decryptBytes(key, chunk, contextOf(archiveId, seq));
}

/** Reads a stored bundle through, as a node would. `undefined` when it is damaged. */
export async function inspectArchive(db: Db, key: Buffer, bundle: BundleRow): Promise<BundleSummary | undefined> {
  try {
    const summary = await inspectBundle(readArchive(db, key, archiveOf(bundle)));
    return summary.sha === bundle.sha ? summary : undefined;
  } catch (error) {
    if (error instanceof DamagedArchive || (isFailure(error) && !error.temporary)) return undefined;
    throw error;
  }
}

export async function isKept(db: Db, archiveId: string): Promise<boolean> {
  const isIn = (table: "bundles" | "image_layers" | "packages") =>
    db.selectFrom(table).select("archive_id").where("archive_id", "=", archiveId).limit(1).executeTakeFirst();
  return ((await isIn("bundles")) ?? (await isIn("image_layers")) ?? (await isIn("packages"))) !== undefined;
}

/** Held by whoever makes a bundle or a layer refer to an archive, or removes one. */
export const STORE_LOCK = "bundle-store";

/** Removes an archive unless a bundle or a layer refers to it, as after a commit whose reply was lost. Tells whether it did. */
export async function removeArchive(store: Store, archiveId: string): Promise<boolean> {
  const some = store.db.selectFrom("bundle_chunks").select("seq").where("archive_id", "=", archiveId);
  let removed = false;
  while (!(await isKept(store.db, archiveId)) && (await some.limit(1).executeTakeFirst())) {
    await store.write(STORE_LOCK, async ({ db }) => {
      if (await isKept(db, archiveId)) return;
      await db
        .deleteFrom("bundle_chunks")
        .where("archive_id", "=", archiveId)
        .where("seq", "in", some.orderBy("seq", "desc").limit(CHUNKS_PER_DELETE))
        .execute();
    });
    removed = true;
    await nextTurn();
  }
  return removed;
}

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
