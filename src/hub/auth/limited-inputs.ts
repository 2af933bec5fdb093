import type { Db, Tx } from "../store/transaction.ts";
import { isLimited, type OperatorCaller } from "./caller.ts";
import type { AccessTables } from "./tables.ts";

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
export async function notePublished({ tx, caller, envId, stack }: Publish, sha: string): Promise<boolean> {
  const { limited } = await tx.db
    .insertInto("published")
    .values({ env_id: envId, sha, stack, limited: Number(isLimited(caller)), shared: "[]" })
    .onConflict((conflict) =>
      conflict
        .columns(["env_id", "sha"])
        .doUpdateSet((eb) => ({ limited: isLimited(caller) ? eb.ref("published.limited") : 0 })),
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
