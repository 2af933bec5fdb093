import { Failure } from "../../core/failure.ts";
import type { LockstepRequest, WavesRequest } from "../../protocol/rollouts/operator.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import { requireMayDeploy } from "../reconcile/reconcile.ts";
import { follower, type Rollout } from "../reconcile/spec.ts";
import { openStack, type Stack } from "../reconcile/stack.ts";
import { commitOf } from "../reconcile/stored-revisions.ts";
import type { Tx } from "../store/transaction.ts";
import { waitsIn } from "../waits.ts";
import { admit } from "./admit.ts";
import { commitLockstep } from "./commit.ts";
import { forgetOld, insertRollout, newMember, noteWave, openRollout, saveMembers, settingsOf } from "./records.ts";
import { dealWaves, parseWaves } from "./rules/waves.ts";
import { settle, stop } from "./stop.ts";
import type { RolloutSettings } from "./tables.ts";

interface Command {
  readonly hub: Hub;
  readonly tx: Tx;
  readonly caller: OperatorCaller;
  readonly envId: string;
  readonly stack: string;
}

/** A stack has one rollout at a time, and other changes wait for its end. Only vars may change `beside` waves of a bundle. */
export async function requireNoRollout({ hub, tx, envId, stack }: Command, { beside = false } = {}): Promise<void> {
  const open = await openRollout(tx.db, envId, stack);
  if (!open || (beside && (open.outcome || (open.kind === "waves" && settingsOf(open).change !== "vars")))) return;
  if (open.outcome) return settle(hub, tx, open, { waiting: false });
  throw new Failure("CONFLICT", `Rollout ${open.id} of ${stack} is still under way.`, {
    remedy: `Wait for it with \`tugd rollout status ${open.id} --wait\`, or end it with \`tugd rollout abort ${open.id}\`.`,
  });
}

/** `rollback` and `down` abort the rollout that is under way. Gives its id. */
export async function overrule({ hub, tx, caller, envId, stack }: Command, verb: string): Promise<string | undefined> {
  const open = await openRollout(tx.db, envId, stack);
  if (!open) return undefined;
  const id = open.outcome ? undefined : open.id;
  const reason = `${caller.name} overruled it with \`tugd ${verb}\`.`;
  if (id) await stop(hub, tx, open, { outcome: "aborted", actor: caller.name, caller, reason });
  if (open.ended_at === null) await settle(hub, tx, open, { waiting: false });
  return id;
}

/**
 * A rollout can wait days for its window, and must not block what comes after it. So one that still waits at its
 * gates, or that the hub began by itself, gives way to a publish.
 */
export async function makeWay(command: Command): Promise<void> {
  const { hub, tx, envId } = command;
  const open = await openRollout(tx.db, envId, command.stack);
  if (!open || open.outcome) return;
  if (open.actor !== "hub") {
    const stack = await openStack(tx, envId, command.stack);
    const waits = await waitsIn(hub, tx.db, stack);
    const admitted = Object.keys(stack.spec.rollout?.admitted ?? {});
    const isHeld = (nodeId: string): boolean => waits.has(nodeId);
    const isUnbegun = open.kind === "waves" ? admitted.every(isHeld) : open.phase !== "active" && admitted.some(isHeld);
    // Aborting a `var set` would take its values back.
    if (!isUnbegun || settingsOf(open).change === "vars") return;
  }
  await overrule(command, "publish");
}

/** Whoever starts a rollout, or lets one go on, deploys all that it has yet to bring. */
export function requireMayRollOut(stack: Stack, caller: OperatorCaller, rolling = stack.spec.rollout): void {
  if (!rolling) return;
  const [now, next] = [follower(stack.spec.targets), follower(rolling.targets)];
  const changing = stack.nodes.filter((node) => now(node).revision !== next(node).revision);
  requireMayDeploy(
    stack,
    caller,
    changing.map((node) => next(node).revision),
  );
}

export interface Start extends Pick<Rollout, "targets" | "replicas"> {
  readonly kind: "publish" | "refresh" | "vars";
  readonly sha?: string | undefined;
  /** The nodes that it reaches, and those that the operator named, in that order. */
  readonly nodeIds: readonly string[];
  readonly named: readonly string[];
  readonly waves?: WavesRequest | undefined;
  readonly lockstep?: LockstepRequest | undefined;
}

/** Gives the rollout's id. */
export async function beginRollout({ hub, tx, caller }: Command, stack: Stack, start: Start): Promise<string> {
  const { targets, replicas, nodeIds, named, waves, lockstep } = start;
  if (waves && lockstep) throw new Failure("INPUT_INVALID", "A rollout goes in waves or in lockstep, not in both.");
  if (nodeIds.length === 0) {
    throw new Failure("CONFLICT", `No node of ${stack.envId} is a target, so there is nothing to roll out to.`, {
      remedy: `See \`tugd node list --env ${stack.envId}\`.`,
    });
  }
  const rolling: Rollout = { strategy: waves ? "waves" : "lockstep", targets, replicas, admitted: {} };
  requireMayRollOut(stack, caller, rolling);
  const settings: RolloutSettings = {
    change: start.kind,
    commit: commitOf(
      stack,
      start.sha,
      targets.map(({ revision }) => revision),
    ),
    ...(waves && { bake_ms: Math.ceil(waves.bake_s * 1000), max_failures: waves.max_failures }),
  };
  const subject = { env_id: stack.envId, stack: stack.name, sha: start.sha ?? null };
  const rollout = await insertRollout(tx, { ...subject, kind: rolling.strategy, actor: caller.name }, settings);
  if (waves) {
    // Naming the nodes is the way to choose the canary.
    const reached = new Set(nodeIds);
    const ordered = [...new Set([...named, ...nodeIds])].filter((nodeId) => reached.has(nodeId));
    const members = dealWaves(parseWaves(waves.sizes), ordered).flatMap((wave, at) =>
      wave.map((nodeId) => ({ ...newMember(rollout, nodeId), wave: at + 1 })),
    );
    await saveMembers(tx, rollout, members);
    const first = members.filter(({ wave }) => wave === 1);
    await noteWave(tx, rollout, await admit(tx, stack, rollout, first, { rolling, named }));
  }
  if (lockstep) await commitLockstep(hub, tx, stack, rollout, { ...lockstep, rolling, nodeIds, named });
  await forgetOld(tx, rollout);
  return rollout.id;
}
