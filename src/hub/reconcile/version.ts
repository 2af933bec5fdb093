// A stack's version names the orders that it has been given, so that a request can say which it has seen.
import { hashJson } from "../../core/canonical-json.ts";
import { Failure } from "../../core/failure.ts";
import { envLock } from "../store/lookup.ts";
import type { Db, Tx } from "../store/transaction.ts";

/**
 * Not its generation, which also rises when a node joins or a wave begins: in a large fleet an operator would never be
 * quick enough. Nor would that tell of a freeze, or of a rollout that has halted.
 */
export async function versionOf(db: Db, env_id: string, stack: string): Promise<string> {
  const key = { env_id, stack };
  const row = await db
    .selectFrom("stacks")
    .select("frozen")
    .where((eb) => eb.and(key))
    .executeTakeFirst();
  const rollout = await db
    .selectFrom("rollouts")
    .select(["id", "outcome"])
    .where((eb) => eb.and(key))
    .orderBy((eb) => eb("ended_at", "is not", null))
    .orderBy("created_at", "desc")
    .limit(1)
    .executeTakeFirst();
  const change = await db
    .selectFrom("changes")
    .select("generation")
    .where((eb) => eb.and(key))
    .where(
      "kind",
      "not in",
      rollout?.outcome === null ? ["join", "rollout", "publish", "refresh"] : ["join", "rollout"],
    )
    .orderBy("generation", "desc")
    .limit(1)
    .executeTakeFirst();
  const facts = [row?.frozen, rollout?.id, rollout?.outcome, change?.generation];
  return hashJson(facts.map((fact) => fact ?? null)).slice(0, 16);
}

/** With `seen`, takes the environment's lock, so that the version holds to the end of the transaction. */
export async function requireVersion(tx: Tx, envId: string, stack: string, seen: string | undefined): Promise<void> {
  if (seen === undefined) return;
  await tx.lock(envLock(envId));
  if (seen !== (await versionOf(tx.db, envId, stack))) throw staleFailure(`${stack} in ${envId}`);
}

export function staleFailure(what: string): Failure {
  return new Failure("STALE", `${what} has changed since you looked. Nothing was done.`, {
    remedy: "Look at it again, and then decide.",
  });
}
