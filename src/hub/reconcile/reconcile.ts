// The single writer of stack specs and node specs.
import { Failure } from "../../core/failure.ts";
import { shortSha } from "../../core/text.ts";
import { isOpen } from "../../protocol/move.ts";
import type { ChangeKind } from "../../protocol/operator.ts";
import { type OperatorCaller, whoIs } from "../auth/caller.ts";
import { batches } from "../store/batches.ts";
import { topics } from "../store/bus.ts";
import type { Tx } from "../store/transaction.ts";
import { desired, type NodeState, type Occasion, type StoredSpec } from "./desired.ts";
import { needsDriving } from "./move.ts";
import { follower, revisionsIn, type StackSpec } from "./spec.ts";
import { nextGeneration, rowOf, type Stack } from "./stack.ts";
import { commitOf, loadRevisions, revisionOf } from "./stored-revisions.ts";

export interface Cause {
  readonly kind: ChangeKind;
  readonly actor: string;
  /** The operator whose rights must cover the effect. The hub's own steps have none. */
  readonly caller?: OperatorCaller | undefined;
  /** For the history, if the nodes' new specs do not tell. */
  readonly sha?: string | undefined;
  /** The nodes that it is meant for by name. */
  readonly named?: readonly string[] | undefined;
  /** Those that are to get other data along with its revision. */
  readonly data?: Occasion["data"];
  /** Nodes whose specs never took effect, each with the spec that it had before and so carries on from. */
  readonly unspent?: ReadonlyMap<string, StoredSpec | undefined> | undefined;
}

export interface Effect {
  /** null if it took none. */
  readonly generation: number | null;
  /** The nodes that have something new to carry out. */
  readonly nodes: readonly NodeState[];
}

/** Stores a stack's new spec, derives its nodes' specs, and wakes those that differ. `stack` is brought up to date. */
export async function reconcile(tx: Tx, stack: Stack, spec: StackSpec, cause: Cause): Promise<Effect> {
  const { kind, unspent } = cause;
  if (kind !== "move" && kind !== "join") refuseAmidMove(stack, spec);
  const generation = nextGeneration(stack);
  const from = stack.nodes.map((node) => (unspent?.has(node.id) ? { ...node, spec: unspent.get(node.id) } : node));
  await loadRevisions(tx.db, stack, revisionsIn(spec));
  const { envWindow } = stack;
  const proven = kind === "join" && (spec.rules?.window ?? envWindow) ? await provenRevisions(tx, stack) : undefined;
  const occasion = { kind, generation, named: new Set(cause.named), now: tx.now, envWindow, proven, data: cause.data };
  const specs = desired(spec, from, stack.revisions, occasion);

  const changed: NodeState[] = [];
  const nodes = stack.nodes.map((node, at) => {
    const next = specs[at];
    if (next === node.spec) return node;
    const after = { ...node, spec: next, applied: next?.sha === node.spec?.sha ? node.applied : undefined };
    changed.push(after);
    return after;
  });
  const given = changed.filter((node) => node.spec?.generation === generation);
  const returned = changed.filter((node) => unspent?.has(node.id));
  requireMayDeploy(
    stack,
    cause.caller,
    [...given, ...returned].map((node) => node.spec?.revision),
  );

  const targets = [...spec.targets, ...(spec.rollout?.targets ?? [])];
  const isChange = given.length > 0 || targets.some(({ at }) => at === generation);
  if (changed.length === 0 && spec === stack.spec) return { generation: null, nodes: [] };
  Object.assign(stack, { spec, nodes, isNew: false }, isChange && { generation });
  await writeNodeSpecs(tx, stack, changed);
  await writeStackSpec(tx, stack);
  if (isChange) await recordChange(tx, stack, cause, given);
  return { generation: isChange ? generation : null, nodes: given };
}

/** The data must meet the release that wrote it, so neither node of a move gets another meanwhile. */
function refuseAmidMove({ name, envId, spec: before, nodes }: Stack, after: StackSpec): void {
  const { move, placement } = after;
  if (!isOpen(move)) return;
  const goalsIn = ({ targets }: StackSpec): string =>
    nodes
      .filter(({ id }) => id === move.from || id === move.to)
      .map(follower(targets))
      .map(({ revision, at }) => `${revision} ${at}`)
      .join();
  if (!after.rollout && goalsIn(before) === goalsIn(after)) return;
  throw new Failure("CONFLICT", `${name} is being moved from node ${move.from} to ${move.to}. Nothing was changed.`, {
    remedy: `Let the move finish, or run \`tugd ${placement ? "placement " : ""}move ${name} --cancel --env ${envId}\`.`,
  });
}

async function provenRevisions({ db }: Tx, { envId, name }: Stack): Promise<Set<number>> {
  const rows = await db
    .selectFrom("node_specs as a")
    .innerJoin("applied_releases as r", (on) =>
      on
        .onRef("r.node_id", "=", "a.node_id")
        .onRef("r.stack", "=", "a.stack")
        .onRef("r.generation", "=", "a.generation"),
    )
    .select("a.revision")
    .distinct()
    .where((eb) => eb.and({ "a.env_id": envId, "a.stack": name }))
    .execute();
  return new Set(rows.flatMap(({ revision }) => revision ?? []));
}

/** Refuses to send a privileged bundle anywhere, now or with no further request, for a token without that right. */
export function requireMayDeploy(
  stack: Stack,
  caller: OperatorCaller | undefined,
  revisions: readonly (number | string | null | undefined)[],
): void {
  if (!caller || caller.privileged) return;
  for (const id of new Set(revisions)) {
    const { sha = "", privileged = false } = typeof id === "number" ? revisionOf(stack, id) : {};
    if (!privileged) continue;
    const why = privileged === true ? "has `allow_privileged`" : "is known only to its node and may be privileged";
    throw new Failure(
      "FORBIDDEN",
      `This would deploy ${shortSha(sha)} of ${stack.name}, which ${why}. ${whoIs(caller, "The")} may not do that.`,
      { remedy: "Use a token that was made with `tugd token create --privileged`." },
    );
  }
}

async function writeNodeSpecs(tx: Tx, stack: Stack, changed: readonly NodeState[]): Promise<void> {
  for (const batch of batches(changed)) {
    const nodeIds = batch.map(({ id }) => id);
    const rows = batch.flatMap(({ id, spec }) => (spec ? rowOf(stack, id, spec) : []));
    await tx.db.deleteFrom("node_specs").where("stack", "=", stack.name).where("node_id", "in", nodeIds).execute();
    if (rows.length > 0) await tx.db.insertInto("node_specs").values(rows).execute();
    for (const nodeId of nodeIds) tx.wake(topics.node(nodeId));
  }
  if (changed.length > 0) tx.wake(topics.specs);
}

async function writeStackSpec(tx: Tx, { envId: env_id, name: stack, generation, spec: whole }: Stack): Promise<void> {
  const { frozen, ...spec } = whole;
  const running = await tx.db
    .selectFrom("node_specs")
    .select("node_id")
    .where((eb) => eb.and({ env_id, stack, action: "apply" }))
    .limit(2)
    .execute();
  const columns = {
    generation,
    frozen: Number(frozen),
    spec: JSON.stringify(spec),
    several_nodes: Number(running.length > 1),
    moving: Number(needsDriving(spec.move)),
  };
  await tx.db
    .insertInto("stacks")
    .values({ env_id, stack, ...columns })
    .onConflict((conflict) => conflict.columns(["env_id", "stack"]).doUpdateSet(columns))
    .execute();
  tx.wake(topics.stack(env_id, stack));
  tx.wake(topics.fleet);
  if (columns.moving) tx.wake(topics.moves);
}

async function recordChange(tx: Tx, stack: Stack, cause: Cause, given: readonly NodeState[]): Promise<void> {
  const { envId: env_id, name, generation } = stack;
  const [only = null, ...others] = new Set(given.map((node) => node.spec?.sha));
  const sha = cause.sha ?? (others.length === 0 ? only : null);
  const { kind, actor } = cause;
  const ids = new Set([
    ...given.map((node) => node.spec?.revision),
    ...stack.spec.targets.map(({ revision, at }) => (at === generation ? revision : null)),
  ]);
  const commit = commitOf(stack, sha, [...ids]);
  const ofSha = [...stack.revisions.values()].filter((one) => one.sha === sha && ids.has(one.id));
  const revision = ofSha.length > 0 ? Math.max(...ofSha.map(({ id }) => id)) : null;
  const git_commit = commit ? JSON.stringify(commit) : null;
  await tx.db
    .insertInto("changes")
    .values({
      env_id,
      stack: name,
      generation,
      kind,
      sha,
      git_commit,
      revision,
      actor,
      node_count: given.length,
      at: tx.now,
    })
    .execute();
}
