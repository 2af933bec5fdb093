import type { Db, Tx } from "../store/transaction.ts";
import { isLimited, type OperatorCaller } from "./caller.ts";

interface Publish {
  readonly tx: Tx;
  readonly caller: OperatorCaller;
  readonly envId: string;
  readonly stack: string;
}

/** A bundle stays limited, whoever refreshes, moves or rolls back to it, until a wider token publishes it too. */
export async function notePublished({ tx, caller, envId, stack }: Publish, sha: string): Promise<void> {
  await tx.db
    .insertInto("published")
    .values({ env_id: envId, sha, stack, limited: Number(isLimited(caller)), shared: "[]" })
    .onConflict((conflict) => {
      const same = conflict.columns(["env_id", "sha"]);
      return isLimited(caller) ? same.doNothing() : same.doUpdateSet({ limited: 0 });
    })
    .execute();
}

export async function forgetPruned(db: Db): Promise<void> {
  const held = db.selectFrom("bundles").select("sha");
  await db.deleteFrom("published").where("sha", "not in", held).execute();
}
