import type { Manifest } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import { isContainedPath } from "../../protocol/vault.ts";
import { isLimited, type OperatorCaller, whoIs } from "../auth/caller.ts";
import type { AccessTables } from "../auth/tables.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { publishedEntries } from "./node-secrets.ts";

// Which bundles, vars and secrets came from a token that is limited to stacks.

export type Value = AccessTables["limited_values"];

interface Publish {
  readonly tx: Tx;
  readonly caller: OperatorCaller;
  readonly envId: string;
  readonly stack: string;
}

/**
 * Tells whether the bundle is limited. It stays so, whoever refreshes, moves or rolls back to it, until a wider token
 * publishes it too.
 */
export async function notePublished(
  { tx, caller, envId, stack }: Publish,
  sha: string,
  cameLimited = false,
): Promise<boolean> {
  const isFromLimited = cameLimited || isLimited(caller);
  const { limited } = await tx.db
    .insertInto("published")
    .values({ env_id: envId, sha, stack, limited: Number(isFromLimited), shared: "[]" })
    .onConflict((conflict) =>
      conflict
        .columns(["env_id", "sha"])
        .doUpdateSet((eb) => ({ limited: isFromLimited ? eb.ref("published.limited") : 0 })),
    )
    .returning("limited")
    .executeTakeFirstOrThrow();
  return limited === 1;
}

/** A value is limited until a wider token changes it. */
export async function noteValues(tx: Tx, caller: OperatorCaller, values: readonly Value[]): Promise<void> {
  for (const value of values) {
    const limited = tx.db.insertInto("limited_values").values(value);
    const wider = tx.db.deleteFrom("limited_values").where((eb) => eb.and(value));
    await (isLimited(caller) ? limited.onConflict((conflict) => conflict.doNothing()) : wider).execute();
  }
}

export async function forgetPruned(db: Db): Promise<void> {
  const held = db.selectFrom("bundles").select("sha");
  await db.deleteFrom("published").where("sha", "not in", held).execute();
}

// The secrets that a token limited to stacks may name and change.

type Entry = Pick<Manifest["entries"][number], "path" | "key">;

function isUnder(stack: string, path: string): boolean {
  return path.startsWith(`${stack}/`) && isContainedPath(path);
}

export function maySeeSecret(caller: OperatorCaller, path: string): boolean {
  return !isLimited(caller) || caller.stacks.some((stack) => isUnder(stack, path));
}

export function requireOwnSecret(caller: OperatorCaller, path: string): void {
  if (maySeeSecret(caller, path)) return;
  const folders = someOf(caller.stacks.map((stack) => `${stack}/`));
  throw new Failure("FORBIDDEN", `${whoIs(caller, "The")} may change only the secrets under ${folders}.`, {
    remedy: "Use a token that is not limited to stacks.",
  });
}

/** A limited token may name the secrets under `<stack>/`, and those that a bundle which was published before named. */
export async function refuseOthersSecrets(
  db: Db,
  { caller, envId, stack }: { readonly caller: OperatorCaller; readonly envId: string; readonly stack: string },
  entries: readonly Entry[],
): Promise<void> {
  const outside = isLimited(caller) ? entries.filter(({ path }) => !isUnder(stack, path)) : [];
  if (outside.length === 0) return;
  const had = await publishedEntries(db, envId, { stack });
  const foreign = outside.filter(({ path, key }) => !had.some((entry) => entry.path === path && entry.key === key));
  if (foreign.length === 0) return;
  const names = someOf([...new Set(foreign.map(({ path, key }) => `${path} (key ${key})`))]);
  throw new Failure(
    "FORBIDDEN",
    `${whoIs(caller, "The")} is limited to stacks, and ${stack} names secrets outside ${stack}/: ${names}.`,
    { remedy: `Keep them under ${stack}/, or publish this once with a token that is not limited to stacks.` },
  );
}
