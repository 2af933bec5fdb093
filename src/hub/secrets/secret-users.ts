import type { Manifest } from "../../bundle/manifest.ts";
import { inScope, type OperatorCaller } from "../auth/caller.ts";
import { shasForLaterNodes } from "../reconcile/in-use.ts";
import type { Db } from "../store/transaction.ts";
import { usesOf } from "./node-secrets.ts";

/** Tells the stacks that name a path, on a node or for nodes to come, as far as the caller may see them. */
export async function secretUsers(db: Db, caller: OperatorCaller, envId: string): Promise<(path: string) => string[]> {
  const later = new Set(await shasForLaterNodes(db, envId));
  const bundles = await db
    .selectFrom("bundles")
    .select(["stack", "sha", "manifest"])
    .where("env_id", "=", envId)
    .execute();
  const waiting = bundles.filter(({ sha }) => later.has(sha));
  const uses = [
    ...(await usesOf(db, { envId })),
    ...waiting.map(({ stack, manifest }) => ({ stack, entries: (JSON.parse(manifest) as Manifest).entries })),
  ];
  const users = new Map<string, Set<string>>();
  for (const { stack, entries } of uses.filter(({ stack }) => inScope(caller, envId, stack))) {
    for (const { path } of entries) users.set(path, (users.get(path) ?? new Set<string>()).add(stack));
  }
  return (path) => [...(users.get(path) ?? [])].sort();
}
