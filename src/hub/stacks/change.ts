// What the commands that edit a stack's spec share.
import { Failure } from "../../core/failure.ts";
import { someOf } from "../../core/text.ts";
import type { EventKind } from "../../protocol/events.ts";
import type { ChangeResult, Selection } from "../../protocol/operator.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import type { NodeState, StoredSpec } from "../reconcile/desired.ts";
import { reconcile } from "../reconcile/reconcile.ts";
import { follower, type Goal, hasLabels, pin, repoint, type Target } from "../reconcile/spec.ts";
import { openStack, type Stack } from "../reconcile/stack.ts";
import { beginRollout, type Start } from "../rollouts/begin.ts";
import { requireStack } from "../store/lookup.ts";
import type { Tx } from "../store/transaction.ts";

/** An operator's request about one stack, inside the transaction that holds its environment's lock. */
export interface StackCall {
  readonly hub: Hub;
  readonly tx: Tx;
  readonly caller: OperatorCaller;
  readonly envId: string;
  readonly stack: string;
}

export async function openPublished({ tx, envId, stack }: StackCall): Promise<Stack> {
  await requireStack(tx.db, envId, stack);
  return openStack(tx, envId, stack);
}

export function idsOf(nodes: readonly NodeState[]): string[] {
  return nodes.map(({ id }) => id);
}

export function hasSelector({ nodes, labels }: Selection): boolean {
  return nodes.length > 0 || Object.keys(labels).length > 0;
}

export interface Selected<Node = NodeState> {
  readonly nodes: readonly Node[];
  /** Those that have handed the stack back. They are reached only by their names. */
  readonly released: readonly NodeState[];
  readonly warnings: string[];
}

export function select(stack: Stack, selection: Selection): Selected {
  const matching = stack.nodes.filter((node) => hasLabels(node.labels, selection.labels));
  if (selection.nodes.length === 0) {
    const released = matching.filter((node) => node.released);
    const warning = `Left out, because they released ${stack.name}: ${someOf(idsOf(released))}. \`tugd adopt\` there takes it back.`;
    return {
      nodes: matching.filter((node) => !node.released),
      released,
      warnings: released.length > 0 ? [warning] : [],
    };
  }
  const [named, known] = [new Set(selection.nodes), new Set(idsOf(matching))];
  const missing = selection.nodes.filter((id) => !known.has(id));
  if (missing.length === 0) return { nodes: matching.filter(({ id }) => named.has(id)), released: [], warnings: [] };
  const labelled = Object.keys(selection.labels).length > 0 ? " with those labels" : "";
  throw new Failure("NOT_FOUND", `${stack.envId} has no node ${someOf(missing)}${labelled}.`, {
    remedy: `See \`tugd node list --env ${stack.envId}\`.`,
  });
}

export type RunningNode = NodeState & {
  readonly spec: StoredSpec & { readonly sha: string; readonly revision: number };
};

/** Whether it is to run the stack. The node to which the stack is being moved is not, yet. */
export function isRunning(node: NodeState): node is RunningNode {
  return Boolean(node.spec?.sha) && node.spec?.hold !== "placement";
}

/** The selected nodes that are to run the stack. There is at least one. */
export function selectRunning(stack: Stack, selection: Selection): Selected<RunningNode> {
  const selected = select(stack, selection);
  const nodes = selected.nodes.filter(isRunning);
  const without = selection.nodes.length > 0 ? idsOf(selected.nodes.filter((node) => !isRunning(node))) : [];
  if (nodes.length > 0 && without.length === 0) return { ...selected, nodes };
  const fact =
    without.length > 0
      ? `${stack.name} is not assigned to ${someOf(without)}.`
      : `No such node of ${stack.envId} is assigned ${stack.name}.`;
  throw new Failure("CONFLICT", [fact, ...selected.warnings, "Nothing was changed."].join(" "), {
    remedy: "Publish it first, or bring it back with `tugd up`.",
  });
}

/** The targets with which exactly these nodes get other `goals`, and later nodes of the selection what `later` says. */
export function redirect(
  { spec: { targets }, nodes }: Stack,
  selection: Selection,
  goals: ReadonlyMap<string, Goal>,
  later: (target: Target) => Goal | undefined,
): readonly Target[] {
  const had = follower(targets);
  const edited = selection.nodes.length > 0 ? targets : repoint(targets, selection.labels, later);
  return pin(edited, nodes, (node) => goals.get(node.id) ?? had(node));
}

export type Carried = Pick<ChangeResult, "generation" | "rollout_id">;

/** Brings new targets to the nodes by the strategy that the request names: in waves, in lockstep, or at once. */
export async function carryOut(call: StackCall, stack: Stack, start: Start): Promise<Carried> {
  if (start.waves || start.lockstep) return { generation: null, rollout_id: await beginRollout(call, stack, start) };
  const { targets, replicas, kind, sha, named } = start;
  const { tx, caller } = call;
  const { generation } = await reconcile(
    tx,
    stack,
    { ...stack.spec, targets, replicas },
    { kind, actor: caller.name, caller, sha, named },
  );
  return { generation, rollout_id: null };
}

export function shasOf(nodes: readonly NodeState[]): ChangeResult["nodes"] {
  return nodes.map(({ id, spec }) => ({ node_id: id, sha: spec?.sha ?? null }));
}

/** Logs a change under the caller's name, and gives the reply. */
export function announceChange(
  { tx, caller, envId, stack }: StackCall,
  kind: EventKind,
  what: string,
  result: Omit<ChangeResult, "env_id" | "stack">,
): ChangeResult {
  const { nodes, generation, rollout_id } = result;
  const where = nodes.length > 0 ? someOf(nodes.map(({ node_id }) => node_id)) : "no node yet";
  const how = rollout_id ? ` (rollout ${rollout_id})` : generation ? ` (generation ${generation})` : "";
  tx.event({ actor: caller.name, envId, stack, kind, detail: `${what} on ${where}${how}.` });
  return { env_id: envId, stack, ...result };
}

/** For an event that `announceChange` has logged: how that change reaches the nodes. */
export function changeIn({
  kind,
  node_id,
  detail,
}: {
  kind: string;
  node_id: string | null;
  detail: string;
}): "at_once" | "rollout" | undefined {
  const how = kind.startsWith("stack.") && node_id === null && / \((rollout|generation) \S+\)\.$/.exec(detail)?.[1];
  return how ? (how === "rollout" ? how : "at_once") : undefined;
}

/** The reply of a command that has selected nothing. */
export function unchanged({ envId, stack }: StackCall, warnings: readonly string[]): ChangeResult {
  return {
    env_id: envId,
    stack,
    generation: null,
    rollout_id: null,
    nodes: [],
    warnings: [...warnings, "Nothing was changed."],
  };
}
