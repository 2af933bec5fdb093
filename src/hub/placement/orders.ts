import { ownersOf, stacksOf } from "../../protocol/placement/ownership.ts";
import { type AttemptRecord, attemptAt, readStatus, type StatusRecord } from "../checkin/status.ts";
import { assign, assignmentsOf, unassign } from "../reconcile/assign.ts";
import { gatedMember } from "../rollouts/gated.ts";
import type { NodeRow } from "../stacks/tables.ts";
import type { Db, Tx } from "../store/transaction.ts";
import { type Ledger, moveOf, type Stranded } from "./rules/state.ts";
import { updateLedger } from "./stored-state.ts";
import { dropTargets } from "./targets.ts";

// A placed stack's order follows it from node to node.

export interface Doer {
  readonly envId: string;
  readonly actor: string;
}

/** After a save: a stack's new instances get what its old ones had, and other nodes no longer get it. */
export async function retarget(tx: Tx, doer: Doer, before: Ledger, after: Ledger): Promise<void> {
  const { envId } = doer;
  for (const stack of Object.keys(after.plan.deployments)) {
    const [had, has] = [ownersOf(before.plan, stack) ?? [], ownersOf(after.plan, stack) ?? []];
    if (had.length === has.length && had.every((node) => has.includes(node))) continue;
    const applying = (await assignmentsOf(tx.db, envId, stack))
      .filter(({ action }) => action === "apply")
      .sort((a, b) => b.generation - a.generation)
      .map(({ node_id }) => node_id);
    const move = moveOf(before, stack);
    // A move's new node is given the order anew, which ends its wait to try again.
    const gaining = has.filter((node) => !had.includes(node) && (move || !applying.includes(node)));
    const sources = move ? [move.from] : had.length > 0 ? had : applying;
    await give(tx, doer, { stack, sha: await shaOf(tx.db, envId, before, stack, sources) }, gaining);
    const losing = applying.filter((node) => !has.includes(node));
    await unassign(tx, envId, stack, losing);
    await dropTargets(tx, envId, stack);
  }
}

/** Tells those of `nodes` that are enrolled to run a bundle. False when nobody was told anything. */
export async function give(
  tx: Tx,
  doer: Doer,
  { stack, sha }: { stack: string; sha: string | undefined },
  nodes: readonly string[],
): Promise<boolean> {
  if (!sha || nodes.length === 0) return false;
  const known = await tx.db
    .selectFrom("nodes")
    .select("node_id")
    .where("env_id", "=", doer.envId)
    .where("node_id", "in", nodes)
    .where("revoked_at", "is", null)
    .execute();
  const applies = known.map(({ node_id }) => ({ nodeId: node_id, action: "apply", sha, allowRollback: true }) as const);
  if (applies.length > 0) await assign(tx, { ...doer, stack, kind: "move" }, applies);
  return applies.length > 0;
}

/** The bundle that the first of `sources` to have one runs, if the hub still holds it. */
export async function shaOf(
  db: Db,
  envId: string,
  ledger: Ledger,
  stack: string,
  sources: readonly string[],
): Promise<string | undefined> {
  for (const source of sources) {
    const order = await orderOn(db, envId, stack, source);
    // A bundle that failed there and was rolled back would fail on the next node too, with nothing to go back to.
    const survivor = order?.attempt?.state === "failed" ? order.runningSha : undefined;
    const stranded = ledger.stranded.find(({ service, node }) => service === stack && node === source);
    // A node outside a rollout would start its bundle with no clearance, or ahead of the canary's bake.
    const gated = await gatedMember(db, stack, source);
    for (const sha of (gated ? [gated.prior_sha] : [survivor, order?.sha, stranded?.sha]).flatMap(
      (candidate) => candidate ?? [],
    )) {
      const held = db.selectFrom("bundles").select("sha").where("env_id", "=", envId).where("sha", "=", sha);
      if (await held.executeTakeFirst()) return sha;
    }
  }
  return undefined;
}

/** Revoking a node drops its orders. */
export async function strand(tx: Tx, { node_id: node, env_id: envId }: NodeRow): Promise<void> {
  await updateLedger(tx, envId, async (ledger) => {
    const found: Stranded[] = [];
    for (const service of stacksOf(ledger.plan, node)) {
      const sha = await shaOf(tx.db, envId, ledger, service, [node]);
      if (sha) found.push({ service, node, sha });
    }
    return found.length > 0 ? { ...ledger, stranded: [...ledger.stranded, ...found] } : ledger;
  });
}

/** A node that is added again gets back the placed stacks that are still its own, as their instances now run them. */
export async function unstrand(tx: Tx, { node_id: node, env_id: envId }: NodeRow, actor: string): Promise<void> {
  await updateLedger(tx, envId, async (ledger) => {
    const own = ledger.stranded.filter((stranded) => stranded.node === node);
    for (const { service: stack } of own) {
      const sources = [...(ownersOf(ledger.plan, stack) ?? []).filter((owner) => owner !== node), node];
      await give(tx, { envId, actor }, { stack, sha: await shaOf(tx.db, envId, ledger, stack, sources) }, [node]);
    }
    return own.length > 0 ? { ...ledger, stranded: ledger.stranded.filter((other) => !own.includes(other)) } : ledger;
  });
}

export interface OrderProgress {
  readonly sha: string;
  readonly attempt: AttemptRecord | undefined;
  readonly runningSha: string | undefined;
  /** What holds it back for now. */
  readonly waiting: string | undefined;
}

/** A node's `apply` of a stack, and how far it has come. */
export async function orderOn(db: Db, envId: string, stack: string, node: string): Promise<OrderProgress | undefined> {
  const row = await db
    .selectFrom("assignments as order")
    .leftJoin("node_stacks as said", (join) =>
      join.onRef("said.node_id", "=", "order.node_id").onRef("said.stack", "=", "order.stack"),
    )
    .select(["sha", "generation", "status"])
    .where("order.env_id", "=", envId)
    .where("order.node_id", "=", node)
    .where("order.stack", "=", stack)
    .executeTakeFirst();
  if (!row?.sha) return undefined;
  const status = readStatus(row.status);
  const attempt = attemptAt(row, status);
  const waiting = holdOn(node, stack, status) ?? (attempt?.state === "waiting" ? attempt.detail : undefined);
  return { sha: row.sha, attempt, runningSha: status.running?.sha, waiting };
}

/** A pause outlasts the stack's eviction, so it can meet a move back. */
function holdOn(node: string, stack: string, { paused, released }: StatusRecord): string | undefined {
  if (released) return `It was handed back on node ${node}: run \`tugd adopt ${stack}\` there.`;
  return paused ? `It is paused on node ${node}: run \`tugd resume ${stack}\` there.` : undefined;
}
