// The packages that the hub hands out. They are in the database, so every hub on it serves the same bytes.
import { createHash } from "node:crypto";
import { readPackage, repack } from "../../bundle/package.ts";
import { Failure, isFailure, messageOf } from "../../core/failure.ts";
import { VERSION } from "../../core/version.ts";
import { MAX_PACKAGE_BYTES, type Package, packageSchema } from "../../protocol/packages.ts";
import { packageApi } from "../../protocol/routes/packages.ts";
import { ArchiveWriter, archiveReply, STORE_LOCK } from "../bundles/archives.ts";
import { putChunk, removeUnused } from "../bundles/room.ts";
import { boundedBody } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { type Hub, perHub } from "../hub.ts";
import { keyringOf } from "../keys/keyring.ts";
import { packagesInUse } from "../rollouts/agents.ts";
import { diskFull, isDiskFull } from "../store/failures.ts";
import type { Db, Tx } from "../store/transaction.ts";
import type { InstallTables } from "./tables.ts";

type Row = InstallTables["packages"];

const KEPT_PER_ARCH = 3;

function newestFirst(db: Db): Promise<Row[]> {
  return db.selectFrom("packages").selectAll().orderBy("seq", "desc").execute();
}

/** Newest first. */
export async function listPackages(db: Db): Promise<Package[]> {
  return (await newestFirst(db)).map((row) => packageSchema.parse(row));
}

export async function findPackage(db: Db, wanted: Partial<Package>): Promise<Package | undefined> {
  const facts = Object.entries(wanted) as [keyof Package, unknown][];
  return (await listPackages(db)).find((found) => facts.every(([name, value]) => found[name] === value));
}

/** For each architecture, the newest package in the hub's version. */
function offered<P extends Package>(newest: readonly P[]): P[] {
  const current = newest.filter(({ version }) => version === VERSION);
  return current.filter((one) => one === current.find(({ arch }) => arch === one.arch));
}

export async function packagesForKit(hub: Hub): Promise<Package[]> {
  await storeOwnPackage(hub);
  return offered(await listPackages(hub.db));
}

async function surplus(hub: Hub, db: Db): Promise<Row[]> {
  const all = await newestFirst(db);
  const own = all.find(({ build }) => build === hub.settings.installation?.manifest?.build);
  const inUse = await packagesInUse(db);
  const needed = [own, ...offered(all), ...all.filter(({ sha256 }) => inUse.has(sha256))];
  const isOld = (row: Row): boolean => all.filter(({ arch }) => arch === row.arch).indexOf(row) >= KEPT_PER_ARCH;
  return all.filter((row) => isOld(row) && !needed.includes(row));
}

/** Checks a package while storing it. One that is there already becomes the newest. */
export async function addPackage(hub: Hub, source: AsyncIterable<Uint8Array>, actor: string): Promise<Package> {
  const now = (): number => hub.clock.now();
  const archive = new ArchiveWriter((await keyringOf(hub)).data, now, (chunk) => putChunk(hub, chunk));
  const hash = createHash("sha256");
  const unused: string[] = [archive.id];
  let size = 0;
  async function* passing(): AsyncGenerator<Uint8Array> {
    for await (const piece of source) {
      hub.stopping.throwIfAborted();
      size += piece.length;
      hash.update(piece);
      await archive.add(piece);
      yield piece;
    }
  }
  const keep = async (tx: Tx, added: Package): Promise<void> => {
    await archive.requireWhole(tx.db);
    const seq = ((await newestFirst(tx.db))[0]?.seq ?? 0) + 1;
    await tx.db
      .insertInto("packages")
      .values({ ...added, archive_id: archive.id, seq })
      .onConflict((conflict) => conflict.column("sha256").doUpdateSet({ seq }))
      .execute();
    for (const { sha256, archive_id } of await surplus(hub, tx.db)) {
      await tx.db.deleteFrom("packages").where("sha256", "=", sha256).execute();
      unused.push(archive_id);
    }
    const detail = `Added tugd ${added.version} for ${added.arch}, with the SHA-256 ${added.sha256}.`;
    tx.event({ actor, kind: "package.added", detail });
  };
  try {
    const manifest = await readPackage(passing());
    await archive.flush();
    const added = { ...manifest, size, sha256: hash.digest("hex") };
    await hub.write(STORE_LOCK, (tx) => keep(tx, added), { canWait: true });
    return added;
  } catch (error) {
    const isFull = isDiskFull(error) || isFailure(error, "DISK_FULL");
    throw isFull ? diskFull("The hub's disk has no room for this package.") : error;
  } finally {
    // If this fails, the periodic pruning removes the chunks.
    await removeUnused(hub, unused).catch(() => undefined);
  }
}

export const packingOf = perHub((): { under?: Promise<void> | undefined } => ({}));

/** A hub that came as a package hands that out. A failure is only logged, and the next install tries again. */
export function storeOwnPackage(hub: Hub): Promise<void> {
  const { root = "", manifest } = hub.settings.installation ?? {};
  const packing = packingOf(hub);
  const store = async (): Promise<void> => {
    if (!manifest || (await findPackage(hub.db, { build: manifest.build }))) return;
    await addPackage(hub, repack(root, manifest), "hub");
  };
  packing.under ??= store()
    .catch((error) => {
      if (!hub.stopping.aborted) hub.log.warn(`The hub could not store its own package: ${messageOf(error)}`);
    })
    .finally(() => {
      packing.under = undefined;
    });
  return packing.under;
}

const download = route(packageApi.download, async ({ hub, params }) => {
  const row = await hub.db.selectFrom("packages").selectAll().where("sha256", "=", params.sha).executeTakeFirst();
  if (!row) throw new Failure("NOT_FOUND", "The hub has no such package.", { remedy: "See `tugd hub add-package`." });
  const archive = { archive_id: row.archive_id, size_bytes: row.size, name: `tugd ${row.version} for ${row.arch}` };
  // It can then be stored afresh.
  const forget = ({ db }: Tx) => db.deleteFrom("packages").where("archive_id", "=", row.archive_id).execute();
  return archiveReply(hub, archive, {}, () => hub.write(STORE_LOCK, forget));
});

export const packageRoutes: readonly Route[] = [
  route(packageApi.add, ({ hub, actor, request }) => addPackage(hub, boundedBody(request, MAX_PACKAGE_BYTES), actor)),
  route(packageApi.list, async ({ hub }) => ({ hub_version: VERSION, packages: await listPackages(hub.db) })),
  download,
];
