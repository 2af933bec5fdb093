import type { RolloutOutcome } from "../../protocol/rollouts/operator.ts";
import type { OperatorCaller } from "../auth/caller.ts";
import type { Hub } from "../hub.ts";
import { type Cause, reconcile } from "../reconcile/reconcile.ts";
import { varsFor } from "../reconcile/revision.ts";
import { follower, type Goal, LEAVE_ALONE, pin, withoutRollout } from "../reconcile/spec.ts";
import { nextGeneration, openStack, type Stack } from "../reconcile/stack.ts";
import { loadRevisions, revisionOf } from "../reconcile/stored-revisions.ts";
import { undoVars } from "../reconcile/undo-vars.ts";
import { hasEnded, runsSpec } from "../status/status.ts";
import type { Tx } from "../store/transaction.ts";
import type { Earlier } from "./admit.ts";
import { returnMs } from "./deadlines.ts";
import { append, readLog } from "./log.ts";
import { isDiverted, isReached, type Observed, observe } from "./observe.ts";
import { amend, announce, listNodes, saveMembers, wakeNodes } from "./records.ts";
import type { MemberRow, RolloutRow } from "./tables.ts";

export interface Stop {
  readonly outcome: Exclude<RolloutOutcome, "completed">;
  readonly actor: string;
  /** The operator who stops it, whose rights must cover what nodes go back to. */
  readonly caller?: OperatorCaller;
  readonly reason: string;
}

export async function complete(hub: Hub, tx: Tx, rollout: RolloutRow, reason: string): Promise<void> {
  await closeLog(tx, rollout, true, reason);
  const members = await observe(hub, tx.db, rollout);
  // Their specs no longer show it later, and nothing has shown that the release is healthy on them.
  const lost = members.filter((seen) => isDiverted(seen) && !seen.failure);
  await saveMembers(
    tx,
    rollout,
    lost.map(({ member }) => ({ ...member, generation: null })),
  );
  const stack = await openStack(tx, rollout.env_id, rollout.stack);
  const { rollout: rolling, ...spec } = stack.spec;
  const passedOver = stack.nodes.filter(({ id, released }) => released && !Object.hasOwn(rolling?.admitted ?? {}, id));
  // The rollout's targets are now the stack's, also for nodes that joined, or came back, in the meantime.
  const targets = pin(rolling?.targets ?? spec.targets, passedOver, follower(spec.targets));
  await reconcile(tx, stack, { ...spec, targets, replicas: rolling?.replicas }, { kind: "join", actor: rollout.actor });
  // Such as those that the plan has added meanwhile.
  const behind = stack.nodes.flatMap((node) =>
    spec.placement && rollout.sha && node.spec?.sha && node.spec.sha !== rollout.sha ? node.id : [],
  );
  const detail = behind.length > 0 ? `${reason} It did not reach the instances on ${listNodes(behind)}.` : reason;
  await amend(tx, rollout, { outcome: "completed", detail, ended_at: tx.now, deadline_at: null, paused_at: null });
  announce(tx, rollout, { actor: "hub", kind: "rollout.completed", detail });
}

/** Stops a rollout and undoes it. It needs no sound log: going back is always allowed. */
export async function stop(
  hub: Hub,
  tx: Tx,
  rollout: RolloutRow,
  { outcome, actor, caller, reason }: Stop,
): Promise<void> {
  const members = await observe(hub, tx.db, rollout);
  const stack = await openStack(tx, rollout.env_id, rollout.stack);
  const reached = members.filter(
    (seen) => isReached(seen) && Object.hasOwn(stack.spec.rollout?.admitted ?? {}, seen.member.node_id),
  );
  const untouched = rollout.kind === "lockstep" && rollout.phase !== "active";
  const oneWay = outcome === "halted" && oneWayAmong(reached);
  await closeLog(tx, rollout, false, reason);

  const cause = { kind: "rollout", actor, caller } as const;
  // Left with the new spec, a member that has not switched would do so later, with nobody's word for it.
  const stays = ({ spec, status }: Observed): boolean =>
    Boolean(oneWay) && (rollout.kind !== "lockstep" || (spec !== undefined && runsSpec(spec, status)));
  const staying = reached.filter(stays).map(({ member }) => member);
  const returning = reached.filter((seen) => !stays(seen)).map(({ member }) => member);
  if (untouched) await takeBack(tx, stack, returning, cause);
  else await sendBack(tx, stack, rollout, { returning, staying }, cause);
  await undoVars(tx, stack, new Set(stack.nodes.flatMap(({ id, released }) => (released ? [] : id))), cause);

  const detail = untouched
    ? `${reason} Nothing was changed on any node.`
    : oneWay
      ? `${reason} The updated nodes were left as they are, because ${oneWay}. \`tugd rollback\` takes them back.`
      : reason;
  const ending =
    untouched || oneWay ? { ended_at: tx.now, deadline_at: null } : { deadline_at: tx.now + returnMs(rollout) };
  await amend(tx, rollout, { outcome, detail, paused_at: null, ...ending });
  wakeNodes(
    tx,
    members.map(({ member }) => member.node_id),
  );
  announce(tx, rollout, { actor, kind: `rollout.${outcome}`, level: actor === "hub" ? "error" : undefined, detail });
}

export async function closeLog(tx: Tx, rollout: RolloutRow, completed: boolean, reason: string): Promise<void> {
  const log = rollout.kind === "lockstep" ? await readLog(tx.db, rollout.id) : undefined;
  if (!log?.ok) return;
  await append(tx, rollout, log.operation, { kind: "end", completed, reason });
  wakeNodes(
    tx,
    log.operation.topology.roster.map(({ node }) => node),
  );
}

/** A release that came up and failed later may have migrated data by then, which the old code must not meet unasked. */
function oneWayAmong(reached: readonly Observed[]): string | undefined {
  if (!reached.some(({ failure, attempt }) => failure?.isLate && attempt?.state === "succeeded")) return undefined;
  const seen = reached.find(({ spec, status }) => spec && runsSpec(spec, status) && status.running?.one_way);
  return seen && `on ${seen.member.node_id} ${seen.status.running?.one_way}`;
}

/** Drops the rollout from the stack's spec, and gives its members these goals. */
export async function endWith(
  tx: Tx,
  stack: Stack,
  members: readonly Pick<MemberRow, "node_id">[],
  goalOf: (node: Stack["nodes"][number]) => Goal,
  cause: Cause,
): Promise<void> {
  const ids = new Set(members.map(({ node_id }) => node_id));
  const spec = withoutRollout(stack.spec);
  await reconcile(
    tx,
    stack,
    {
      ...spec,
      targets: pin(
        spec.targets,
        stack.nodes.filter(({ id }) => ids.has(id)),
        goalOf,
      ),
    },
    cause,
  );
}

function earlierOn({ earlier }: MemberRow): Earlier {
  return JSON.parse(earlier ?? "{}");
}

/** With no clearance, nothing has started. The members get their earlier specs again, and so do nothing. */
async function takeBack(tx: Tx, stack: Stack, members: readonly MemberRow[], cause: Cause): Promise<void> {
  const unspent = new Map(members.map((member) => [member.node_id, earlierOn(member).spec]));
  const goalOf = ({ id }: { id: string }): Goal => {
    const spec = unspent.get(id);
    return spec
      ? { revision: spec.revision ?? "absent", at: spec.issued, allowRollback: spec.terms.allow_rollback }
      : LEAVE_ALONE;
  };
  await endWith(tx, stack, members, goalOf, { ...cause, unspent });
}

async function sendBack(
  tx: Tx,
  stack: Stack,
  rollout: RolloutRow,
  { returning: members, staying }: Record<"returning" | "staying", readonly MemberRow[]>,
  cause: Cause,
): Promise<void> {
  const follows = follower(stack.spec.rollout?.targets ?? []);
  const admitted = stack.spec.rollout?.admitted ?? {};
  await loadRevisions(
    tx.db,
    stack,
    members.flatMap((member) => earlierOn(member).revision ?? []),
  );
  // A `var set` meanwhile stays in force, and the release that the node kept does not have it.
  const kept = members.filter((member) => {
    const [then, now] = [stack.revisions.get(earlierOn(member).revision ?? 0), admitted[member.node_id]];
    return then && now && varsFor(then, member.node_id) === varsFor(revisionOf(stack, now), member.node_id);
  });
  // The new secret values may be what has failed.
  const back = {
    withSecrets: true,
    releases: Object.fromEntries(kept.map((member) => [member.node_id, member.prior_release_id])),
  };
  const at = nextGeneration(stack);
  await endWith(
    tx,
    stack,
    [...members, ...staying],
    (node) =>
      staying.some(({ node_id }) => node_id === node.id)
        ? follows(node)
        : { revision: admitted[node.id] ?? "absent", at, allowRollback: true, volumes: "keep", back },
    cause,
  );
  await saveMembers(
    tx,
    rollout,
    members.map((member) => ({ ...member, return_generation: at })),
  );
}

function hasReleased({ status }: Observed): boolean {
  return status?.released === true;
}

export function isBack({ member, attempt }: Observed): boolean {
  return attempt?.state === "succeeded" && (attempt.sha === null) === (member.prior_sha === null);
}

/** Ends a stopped rollout once each reachable node has answered, if it is `waiting` for that, and names the rest. */
export async function settle(hub: Hub, tx: Tx, rollout: RolloutRow, { waiting }: { waiting: boolean }): Promise<void> {
  const sentBack = (await observe(hub, tx.db, rollout)).filter(({ member }) => member.return_generation !== null);
  const silent = sentBack.filter(({ attempt, revoked }) => !hasEnded(attempt) && !revoked);
  const released = silent.filter(hasReleased);
  const away = silent.filter((seen) => !hasReleased(seen));
  if (waiting && away.some(({ online }) => online) && tx.now < (rollout.deadline_at ?? 0)) return;
  const failed = sentBack.filter((seen) => hasEnded(seen.attempt) && !isBack(seen));
  const names = (list: Observed[]): string => listNodes(list.map(({ member }) => member.node_id));
  const notes = [
    failed.length > 0 && `Going back failed on ${names(failed)}.`,
    away.length > 0 && `Not back yet, and will go back on contact: ${names(away)}.`,
    released.length > 0 && `Released, and left alone until adopted: ${names(released)}.`,
  ].filter(Boolean);
  const ending = notes.join(" ") || "Every updated node is back where it was.";
  await amend(tx, rollout, { detail: `${rollout.detail} ${ending}`, ended_at: tx.now, deadline_at: null });
  announce(tx, rollout, {
    actor: "hub",
    kind: "rollout.reverted",
    level: notes.length > 0 ? "warn" : undefined,
    detail: ending,
  });
}
