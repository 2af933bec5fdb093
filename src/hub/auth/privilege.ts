import { manifestSchema } from "../../bundle/manifest.ts";
import { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import { assignmentsOf } from "../reconcile/assign.ts";
import { openRollout } from "../rollouts/records.ts";
import type { StackCall } from "../stacks/change.ts";
import { isFrozen } from "../stacks/freeze.ts";

type Scope = Omit<StackCall, "hub">;

/**
 * Runs a change to a stack, and undoes it if a token without the privileged right has sent a privileged bundle
 * anywhere. It judges the effect, because many routes have one: a rollback, a refresh, an abort, a `down` that
 * overrules a rollout, a resume.
 */
export async function withinPrivilege<T>(scope: Scope, work: () => Promise<T>): Promise<T> {
  const { tx, caller, envId, stack } = scope;
  if (caller.privileged) return work();
  const before = await ordersOf(scope);
  const result = await work();
  const added = [...(await ordersOf(scope))].filter(([order]) => !before.has(order));
  for (const sha of new Set(added.map(([, sha]) => sha))) {
    const held = await tx.db
      .selectFrom("bundles")
      .select("manifest")
      .where((eb) => eb.and({ env_id: envId, sha }))
      .executeTakeFirst();
    if (held && !manifestSchema.parse(JSON.parse(held.manifest)).allow_privileged) continue;
    // A node's own earlier release, such as an adopted project, may ask for anything.
    const why = held ? "has `allow_privileged`" : "is known only to its node and may be privileged";
    throw new Failure(
      "FORBIDDEN",
      `This would deploy ${shortSha(sha)} of ${stack}, which ${why}. The token ${caller.name} may not do that.`,
      { remedy: "Use a token that was made with `tugd token create --privileged`." },
    );
  }
  return result;
}

/** The sha of everything that nodes are told now, or will be told with no further request, by a key for each order. */
async function ordersOf({ tx: { db }, envId, stack }: Scope): Promise<Map<string, string>> {
  const orders = new Map<string, string>();
  const add = (key: string, sha: string | null): unknown => sha && orders.set(`${key} ${sha}`, sha);
  const assignments = await assignmentsOf(db, envId, stack);
  for (const { node_id, generation, sha } of assignments) add(`node ${node_id} ${generation}`, sha);
  const targets = db.selectFrom("targets").select(["labels", "sha"]);
  for (const { labels, sha } of await targets.where((eb) => eb.and({ env_id: envId, stack })).execute()) {
    add(`labels ${labels}`, sha);
  }
  const rollout = await openRollout(db, envId, stack);
  if (!rollout || rollout.outcome || rollout.paused_at !== null || (await isFrozen(db, envId, stack))) return orders;
  if (rollout.sha) return orders.set(rollout.id, rollout.sha);
  // A refresh gives each member the bundle that it has.
  const members = await db
    .selectFrom("rollout_members")
    .select("node_id")
    .where("rollout_id", "=", rollout.id)
    .execute();
  const reached = new Set(members.map(({ node_id }) => node_id));
  for (const { node_id, sha } of assignments) if (reached.has(node_id)) add(rollout.id, sha);
  return orders;
}
