import { batches } from "../store/batches.ts";
import type { Tx } from "../store/transaction.ts";
import type { TenancyTables } from "./tables.ts";

export type Applied = TenancyTables["applied_releases"];

/** The `position` of a bundle that was withdrawn from a node which has not reported it healthy. */
export const NEVER_APPLIED = 0;
const SHAS_KEPT = 100;

/** Makes a release its node's latest. A withdrawn bundle stays so, unless the node `isOrdered` to run it again. */
export async function recordApplied(
  tx: Tx,
  { node_id, stack, sha, env_id, release_id }: Omit<Applied, "position" | "withdrawn">,
  { isOrdered }: { isOrdered: boolean },
): Promise<void> {
  const latest = await tx.db
    .selectFrom("applied_releases")
    .selectAll()
    .where((eb) => eb.and({ node_id, stack }))
    .where("position", ">", NEVER_APPLIED)
    .orderBy("position", "desc")
    .limit(1)
    .executeTakeFirst();
  if (latest?.sha === sha && latest.release_id === release_id && !(isOrdered && latest.withdrawn)) return;
  const position = latest?.sha === sha ? latest.position : (latest?.position ?? NEVER_APPLIED) + 1;
  await tx.db
    .insertInto("applied_releases")
    .values({ node_id, stack, sha, env_id, release_id, position, withdrawn: 0 })
    .onConflict((conflict) =>
      conflict
        .columns(["node_id", "stack", "sha"])
        .doUpdateSet({ release_id, position, ...(isOrdered && { withdrawn: 0 }) }),
    )
    .execute();
  if (position <= SHAS_KEPT) return;
  await tx.db
    .deleteFrom("applied_releases")
    .where((eb) => eb.and({ node_id, stack }))
    .where("position", "<=", position - SHAS_KEPT)
    .execute();
}

/**
 * A later rollback must not land on the bundle that these nodes are being taken back from. A deploy can end after
 * its node was sent back, so the mark is made whether or not the node has reported the bundle.
 */
export async function markWithdrawn(
  tx: Tx,
  { envId: env_id, stack }: { readonly envId: string; readonly stack: string },
  leaving: readonly Pick<Applied, "node_id" | "sha">[],
): Promise<void> {
  for (const batch of batches(leaving)) {
    await tx.db
      .insertInto("applied_releases")
      .values(batch.map(({ node_id, sha }) => ({ node_id, stack, sha, env_id, position: NEVER_APPLIED, withdrawn: 1 })))
      .onConflict((conflict) => conflict.columns(["node_id", "stack", "sha"]).doUpdateSet({ withdrawn: 1 }))
      .execute();
  }
}
