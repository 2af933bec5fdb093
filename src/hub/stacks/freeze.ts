import { type Manifest, manifestSchema } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { envLock } from "./lookup.ts";

export function frozenFailure(envId: string, stack: string, because = ""): Failure {
  return new Failure("STACK_FROZEN", `${stack} is frozen in ${envId}${because}.`, {
    remedy: `Run \`tugd unfreeze ${stack} --env ${envId}\` first. A rollback needs no unfreezing.`,
  });
}

export async function isFrozen(db: Db, envId: string, stack: string): Promise<boolean> {
  const row = await db
    .selectFrom("stacks")
    .select("frozen")
    .where("env_id", "=", envId)
    .where("stack", "=", stack)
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
        .selectFrom("assignments")
        .select("assignments.sha")
        .where("assignments.env_id", "=", envId)
        .$castTo<{ sha: string }>(),
    )
    .execute();
  for (const { stack, manifest } of bundles) {
    if (readsSecret(manifestSchema.parse(JSON.parse(manifest)), path, key)) {
      throw frozenFailure(envId, stack, `, and reads the secret ${path}`);
    }
  }
}
