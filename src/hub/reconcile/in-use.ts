// Which revisions, and so which bundles, are still needed, and what that forbids.
import { type Manifest, manifestSchema } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { type OperatorCaller, whoIs } from "../auth/caller.ts";
import { batches } from "../store/batches.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { isProven, type Past } from "./past.ts";
import { beforeFullDown, follower, revisionsIn, runs, type StackSpec } from "./spec.ts";

/** Beyond those in use. An open rollout's members may name the latest few. */
const REVISIONS_KEPT = 50;

async function specsIn(db: Db, envId: string): Promise<Map<string, StackSpec>> {
  const rows = await db.selectFrom("stacks").select(["stack", "spec"]).where("env_id", "=", envId).execute();
  return new Map(rows.map(({ stack, spec }) => [stack, { targets: [], ...JSON.parse(spec) }]));
}

/** As `stack id`: what the specs point at, and what `ofPast` picks from each node's past. */
async function revisionsInUse(db: Db, envId: string, ofPast: (past: Past) => Past): Promise<Set<string>> {
  const used = new Set<string>();
  for (const [stack, spec] of await specsIn(db, envId)) for (const id of revisionsIn(spec)) used.add(`${stack} ${id}`);
  const rows = await db
    .selectFrom("node_specs")
    .select(["stack", "revision", "past"])
    .where("env_id", "=", envId)
    .execute();
  for (const { stack, revision, past } of rows) {
    for (const id of [
      revision,
      ...ofPast((JSON.parse(past) as Past).filter(([id]) => id !== revision)).map(([id]) => id),
    ])
      used.add(`${stack} ${id}`);
  }
  return used;
}

async function shasOf(db: Db, envId: string, used: ReadonlySet<string>): Promise<{ stack: string; sha: string }[]> {
  const rows = await db.selectFrom("revisions").select(["stack", "id", "sha"]).where("env_id", "=", envId).execute();
  return rows.filter(({ stack, id }) => used.has(`${stack} ${id}`));
}

/** What nodes should run, what later nodes or `up` will get, and where a rollback would take each node. */
export async function shasInUse(db: Db, envId: string): Promise<Set<string>> {
  const waysBack = (past: Past): Past => past.slice(Math.max(0, past.findLastIndex(isProven)));
  return new Set((await shasOf(db, envId, await revisionsInUse(db, envId, waysBack))).map(({ sha }) => sha));
}

/** The bundles that nodes will get when they join. */
export async function shasForLaterNodes(db: Db, envId: string): Promise<string[]> {
  const used = [...(await specsIn(db, envId))].flatMap(([stack, { targets }]) =>
    beforeFullDown(targets)
      .filter(({ nodes }) => !nodes)
      .map(({ labels = {} }) => follower(targets)({ id: "", labels }))
      .flatMap((target) => (runs(target) ? `${stack} ${target.revision}` : [])),
  );
  return (await shasOf(db, envId, new Set(used))).map(({ sha }) => sha);
}

export async function pruneRevisions(tx: Tx, env_id: string): Promise<void> {
  const rows = await tx.db
    .selectFrom("revisions")
    .select(["stack", "id"])
    .where("env_id", "=", env_id)
    .orderBy("id")
    .execute();
  const latest = new Map(rows.map(({ stack, id }) => [stack, id]));
  const old = rows.filter(({ stack, id }) => id <= (latest.get(stack) ?? 0) - REVISIONS_KEPT);
  if (old.length === 0) return;
  const used = await revisionsInUse(tx.db, env_id, (past) => past);
  for (const stack of latest.keys()) {
    const unused = old.flatMap((row) => (row.stack === stack && !used.has(`${stack} ${row.id}`) ? row.id : []));
    for (const ids of batches(unused)) {
      await tx.db
        .deleteFrom("revisions")
        .where((eb) => eb.and({ env_id, stack }))
        .where("id", "in", ids)
        .execute();
    }
    if (unused.length > 0) await prunePins(tx, env_id, stack);
  }
}

async function prunePins({ db }: Tx, env_id: string, stack: string): Promise<void> {
  const key = { env_id, stack };
  const revisions = await db
    .selectFrom("revisions")
    .select("body")
    .where((eb) => eb.and(key))
    .execute();
  const used = new Set(revisions.map(({ body }) => JSON.parse(body).images));
  const stored = await db
    .selectFrom("image_pins")
    .select("id")
    .where((eb) => eb.and(key))
    .execute();
  for (const ids of batches(stored.flatMap(({ id }) => (used.has(id) ? [] : id))))
    await db
      .deleteFrom("image_pins")
      .where((eb) => eb.and(key))
      .where("id", "in", ids)
      .execute();
}

/**
 * A var or a secret can name an image, so changing one that a privileged bundle `reads` is as good as publishing that
 * bundle. That holds for bundles which only later nodes will get, and for those that a rollback would bring back.
 */
export async function refusePrivilegedInput(
  { tx, caller, envId }: { readonly tx: Tx; readonly caller: OperatorCaller; readonly envId: string },
  reads: (manifest: Manifest) => boolean,
): Promise<void> {
  if (caller.privileged) return;
  const bundles = await tx.db.selectFrom("bundles").select(["sha", "manifest"]).where("env_id", "=", envId).execute();
  const readers = bundles
    .map(({ sha, manifest }) => ({ sha, manifest: manifestSchema.parse(JSON.parse(manifest)) }))
    .filter(({ manifest }) => manifest.allow_privileged && reads(manifest));
  if (readers.length === 0) return;
  const inUse = await shasInUse(tx.db, envId);
  const stack = readers.find(({ sha }) => inUse.has(sha))?.manifest.stack;
  if (stack === undefined) return;
  throw new Failure(
    "FORBIDDEN",
    `${stack} has \`allow_privileged\` and reads this value, so ${whoIs(caller)} may not change it.`,
    { remedy: "Use a token that was made with `tugd token create --privileged`." },
  );
}

export function frozenFailure(envId: string, stack: string, because = ""): Failure {
  return new Failure("STACK_FROZEN", `${stack} is frozen in ${envId}${because}.`, {
    remedy: `Run \`tugd unfreeze ${stack} --env ${envId}\` first. A rollback needs no unfreezing.`,
  });
}

export async function isFrozen(db: Db, env_id: string, stack: string): Promise<boolean> {
  const row = await db
    .selectFrom("stacks")
    .select("frozen")
    .where((eb) => eb.and({ env_id, stack }))
    .executeTakeFirst();
  return row?.frozen === 1;
}

export function readsSecret({ entries }: Manifest, path: string, key: string | undefined): boolean {
  return entries.some((entry) => entry.path === path && (key === undefined || entry.key === key));
}

/** Refuses a change to the secret at `path` (to one `key` of it, if given) while a frozen stack reads it. */
export async function refuseFrozenSecret(tx: Tx, envId: string, path: string, key?: string): Promise<void> {
  await tx.lock(envLock(envId));
  const bundles = await tx.db
    .selectFrom("stacks")
    .innerJoin("bundles", (join) =>
      join.onRef("bundles.env_id", "=", "stacks.env_id").onRef("bundles.stack", "=", "stacks.stack"),
    )
    .select(["stacks.stack", "manifest"])
    .where("stacks.env_id", "=", envId)
    .where("frozen", "=", 1)
    .where("sha", "in", (eb) =>
      eb
        .selectFrom("node_specs")
        .select("node_specs.sha")
        .where("node_specs.env_id", "=", envId)
        .$castTo<{ sha: string }>(),
    )
    .execute();
  for (const { stack, manifest } of bundles) {
    if (readsSecret(manifestSchema.parse(JSON.parse(manifest)), path, key)) {
      throw frozenFailure(envId, stack, `, and reads the secret ${path}`);
    }
  }
}
