import { randomBytes } from "node:crypto";
import { Failure } from "../../core/failure.ts";
import type { WavesRequest } from "../../protocol/rollouts/operator.ts";
import type { Change } from "../area.ts";
import type { Hub } from "../hub.ts";
import type { Tx } from "../store/transaction.ts";
import { commitLockstep } from "./commit.ts";
import { beginWave } from "./drive-waves.ts";
import { observe } from "./observe.ts";
import { newMember, openRollout, saveMembers } from "./records.ts";
import { dealWaves, parseWaves } from "./rules/waves.ts";
import { settle, stop } from "./stop.ts";
import type { RolloutRow, RolloutSettings } from "./tables.ts";

const ENDED_KEPT_PER_STACK = 50;

/** A stack has one rollout at a time. `rollback` and `down` overrule it; other changes wait for its end. */
export async function makeWay(hub: Hub, tx: Tx, change: Change): Promise<Change> {
  const { kind, actor, stack } = change;
  const open = await openRollout(tx.db, change.envId, stack);
  const overrules = kind === "rollback" || kind === "down";
  const competes = kind === "publish" || kind === "refresh";
  if (open && !open.outcome && (competes || (kind === "vars" && open.kind === "lockstep"))) {
    throw new Failure("CONFLICT", `Rollout ${open.id} of ${stack} is still under way.`, {
      remedy: `Wait for it with \`tugd rollout status ${open.id} --wait\`, or end it with \`tugd rollout abort ${open.id}\`.`,
    });
  }
  const overruled = overrules && open && !open.outcome ? open.id : undefined;
  if (open && (overrules || competes)) {
    const reason = `${actor} overruled it with \`tugd ${kind}\`.`;
    if (overruled) await stop(hub, tx, open, { outcome: "aborted", actor, reason });
    if (open.ended_at === null) await settle(hub, tx, open, { waiting: false });
  }
  const witnesses = change.request?.lockstep?.witnesses ?? [];
  const both = witnesses.find((nodeId) => change.request?.nodes?.includes(nodeId));
  if (both) {
    throw new Failure("INPUT_INVALID", `${both} is named as a target and as a witness.`, {
      remedy: "A witness runs nothing.",
    });
  }
  return { ...change, overruled, nodeIds: change.nodeIds.filter((nodeId) => !witnesses.includes(nodeId)) };
}

/** Starts the rollout that a publish or a refresh asks for, if it asks for one. */
export async function beginRollout(hub: Hub, tx: Tx, change: Change): Promise<string | undefined> {
  const { waves, lockstep, allow_rollback = false, pull } = change.request ?? {};
  if (!waves && !lockstep) return undefined;
  if (waves && lockstep) throw new Failure("INPUT_INVALID", "A rollout goes in waves or in lockstep, not in both.");
  if (change.nodeIds.length === 0) {
    throw new Failure("CONFLICT", `No node of ${change.envId} is a target, so there is nothing to roll out to.`, {
      remedy: `See \`tugd node list --env ${change.envId}\`.`,
    });
  }
  const rollout = await insertRollout(tx, change, {
    allow_rollback,
    pull,
    later_labels: change.laterLabels,
    ...(waves && { bake_ms: Math.ceil(waves.bake_s * 1000), max_failures: waves.max_failures }),
  });
  if (waves) await beginWaves(hub, tx, rollout, change, waves);
  if (lockstep) await commitLockstep(hub, tx, rollout, change.nodeIds, lockstep);
  await forgetOld(tx, rollout);
  return rollout.id;
}

async function insertRollout(tx: Tx, change: Change, settings: RolloutSettings): Promise<RolloutRow> {
  const waves = change.request?.waves !== undefined;
  const rollout: RolloutRow = {
    id: `ro-${randomBytes(5).toString("hex")}`,
    env_id: change.envId,
    stack: change.stack,
    kind: waves ? "waves" : "lockstep",
    sha: change.sha ?? null,
    generation: 0,
    actor: change.actor,
    settings: JSON.stringify(settings),
    phase: waves ? "running" : "committed",
    stage: "install",
    step: 0,
    since: null,
    deadline_at: null,
    paused_at: null,
    detail: "",
    outcome: null,
    head_sequence: 0,
    head_digest: "",
    created_at: tx.now,
    ended_at: null,
  };
  await tx.db.insertInto("rollouts").values(rollout).execute();
  return rollout;
}

async function beginWaves(
  hub: Hub,
  tx: Tx,
  rollout: RolloutRow,
  change: Change,
  { sizes }: WavesRequest,
): Promise<void> {
  // Naming the nodes is the way to choose the canary.
  const targets = new Set(change.nodeIds);
  const ordered = [...new Set([...(change.request?.nodes ?? []), ...targets])].filter((nodeId) => targets.has(nodeId));
  const members = dealWaves(parseWaves(sizes), ordered).flatMap((wave, at) =>
    wave.map((nodeId) => ({ ...newMember(rollout, nodeId), wave: at + 1 })),
  );
  await saveMembers(tx, rollout, members);
  await beginWave(tx, rollout, await observe(hub, tx.db, rollout));
}

async function forgetOld(tx: Tx, { env_id, stack }: RolloutRow): Promise<void> {
  const all = await tx.db
    .selectFrom("rollouts")
    .select("id")
    .where((eb) => eb.and({ env_id, stack }))
    .where("ended_at", "is not", null)
    .orderBy("generation", "desc")
    .execute();
  for (const { id } of all.slice(ENDED_KEPT_PER_STACK)) {
    await tx.db.deleteFrom("rollout_appends").where("rollout_id", "=", id).execute();
    await tx.db.deleteFrom("rollout_members").where("rollout_id", "=", id).execute();
    await tx.db.deleteFrom("rollouts").where("id", "=", id).execute();
  }
}
